"""A chart's file as text: within the limit, and in an encoding that can be told for certain."""

from __future__ import annotations

import os
import stat

from postman.chart.yaml_text import LINE_END, MOST_BYTES
from postman.errors import BadInput
from postman.text import decode

TOO_LARGE = "the file is over the limit of 2 MiB; move long text to a `project_context_path` file"


class Unreadable(BadInput):
    def __init__(self, cause: str, line: int = 0) -> None:
        super().__init__("unreadable", cause)
        self.line = line


def read_source(path: str) -> str:
    try:
        # Without O_NONBLOCK, opening a named pipe would wait for a writer for ever.
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise Unreadable("this is not a regular file")
            data = file.read(MOST_BYTES + 1)
    except FileNotFoundError:
        raise Unreadable("the file does not exist; put it back, or write one with `postman init`") from None
    except (OSError, ValueError) as fault:
        raise Unreadable(f"the file cannot be read: {getattr(fault, 'strerror', fault)}") from None
    if len(data) > MOST_BYTES:
        raise Unreadable(TOO_LARGE)
    return _decoded(data)


def _decoded(data: bytes) -> str:
    try:
        text = decode(data)
        if "\0" not in text and "\x1b$B" not in text:
            return text
        before = text[: max(text.find("\0"), text.find("\x1b$B"))]
    except UnicodeDecodeError as fault:
        before = fault.object[: fault.start].decode(fault.encoding, "replace")
    line = len(LINE_END.findall(before)) + 1
    raise Unreadable(f"the file is not UTF-8 text: it looks like {_encoding(data)}; save it as UTF-8", line)


def _encoding(data: bytes) -> str:
    """A guess, used only to word the error."""
    if b"\0\0\0" in data[:8]:
        return "UTF-32" if data[:8].strip(b"\0") else "binary data"
    if data[:2] in (b"\xff\xfe", b"\xfe\xff"):
        return "damaged UTF-16"
    if b"\0" in data:
        return "UTF-16 without a byte order mark" if 0 in data[:2] else "binary data"
    if b"\x1b$B" in data:
        return "ISO-2022-JP"
    for codec, name in (("euc_jp", "EUC-JP"), ("cp932", "Shift_JIS")):
        text = data.decode(codec, "replace")
        if "\ufffd" not in text and any("ぁ" <= letter <= "ヶ" for letter in text):
            return name
    return "Windows-1252 or another legacy encoding"
