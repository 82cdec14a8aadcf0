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


class TextFile:
    def __init__(self, path: str) -> None:
        self.path = Path(path).resolve()  # a link to it stays a link
        self.text = self._read()

    def _read(self) -> str:
        try:
            return read_source(str(self.path))
        except Unreadable as fault:
            raise BadInput("invalid_chart", f"{self.path}: {fault.message}") from None

    def write(self, text: str) -> None:
        if text == self.text:
            return
        try:
            self._replace(text)
        except OSError as fault:
            raise MachineFault("chart_not_saved", f"cannot write {self.path}: {fault.strerror}") from None
        self.text = text

    def _replace(self, text: str) -> None:
        with self.path.open("r+b") as old:  # for writing, so that a read-only chart is respected
            start, status = old.read(3), os.fstat(old.fileno())
        mark = next((mark for mark in _MARKS if start.startswith(mark)), b"")
        handle, aside = tempfile.mkstemp(dir=self.path.parent, prefix=f".{self.path.name}.")
        try:
            with open(handle, "wb") as new:
                new.write(mark + text.encode(_MARKS.get(mark, "utf-8")))
                new.flush()
                os.fchmod(handle, status.st_mode & 0o777)
                if os.geteuid() == 0:
                    os.fchown(handle, status.st_uid, status.st_gid)
                os.fsync(handle)
            # A person's editor takes no lock.
            if self._read() != self.text:
                raise BadInput("chart_changed", f"{self.path} was changed meanwhile; run the command again")
            os.replace(aside, self.path)
        finally:
            Path(aside).unlink(missing_ok=True)
        with _folder_of(self.path) as folder:
            os.fsync(folder)


class ChartFile(TextFile):
    def __init__(self, path: str) -> None:
        super().__init__(path)
        self.document = Document(self.text, path)

    def save(self) -> None:
        self.write(self.document.text)


@contextmanager
def locked(path: str) -> Iterator[ChartFile]:
    """The lock is on the chart's folder, which outlives each replacement and needs no file of its own."""
    if path.endswith(".toml") and not os.path.exists(path := str(Path(path).with_name("postman.md"))):
        raise BadInput(
            "cannot_edit", f"this edits a flowchart, and there is no {path}; edit the TOML by hand"
        )
    with _folder_of(Path(path).resolve()) as folder:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield ChartFile(path)


@contextmanager
def _folder_of(file: Path) -> Iterator[int]:
    folder = os.open(file.parent, os.O_RDONLY)
    try:
        yield folder
    finally:
        os.close(folder)
