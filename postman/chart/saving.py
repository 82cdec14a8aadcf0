"""One edit of postman.md at a time, saved whole or not at all, in the encoding that the file had."""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from postman.chart.edit import Document
from postman.chart.source import Unreadable, read_source
from postman.errors import BadInput, MachineFault

_MARKS = {b"\xef\xbb\xbf": "utf-8", b"\xff\xfe": "utf-16-le", b"\xfe\xff": "utf-16-be"}


class ChartFile:
    def __init__(self, path: str, folder: int) -> None:
        self._path, self._folder = Path(path).resolve(), folder  # a link to the chart stays a link
        self._saved = self._read()
        self.document = Document(self._saved, path)

    def _read(self) -> str:
        try:
            return read_source(str(self._path))
        except Unreadable as fault:
            raise BadInput("invalid_chart", f"{self._path}: {fault.message}") from None

    def save(self) -> None:
        if self.document.text == self._saved:
            return
        try:
            self._replace()
        except OSError as fault:
            raise MachineFault("chart_not_saved", f"cannot write {self._path}: {fault.strerror}") from None
        self._saved = self.document.text

    def _replace(self) -> None:
        with self._path.open("r+b") as old:  # for writing, so that a read-only chart is respected
            start, status = old.read(3), os.fstat(old.fileno())
        mark = next((mark for mark in _MARKS if start.startswith(mark)), b"")
        handle, aside = tempfile.mkstemp(dir=self._path.parent, prefix=f".{self._path.name}.")
        try:
            with open(handle, "wb") as new:
                new.write(mark + self.document.text.encode(_MARKS.get(mark, "utf-8")))
                new.flush()
                os.fchmod(handle, status.st_mode & 0o777)
                if os.geteuid() == 0:
                    os.fchown(handle, status.st_uid, status.st_gid)
                os.fsync(handle)
            # A person's editor takes no lock.
            if self._read() != self._saved:
                raise BadInput("chart_changed", f"{self._path} was changed meanwhile; run the command again")
            os.replace(aside, self._path)
        finally:
            Path(aside).unlink(missing_ok=True)
        os.fsync(self._folder)


@contextmanager
def locked(path: str) -> Iterator[ChartFile]:
    """The lock is on the chart's folder, which outlives each replacement and needs no file of its own."""
    folder = os.open(Path(path).resolve().parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield ChartFile(path, folder)
    finally:
        os.close(folder)
