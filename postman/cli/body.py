"""Where a body comes from: `-m`, `--file`, stdin, or a person's editor."""

from __future__ import annotations

import os
import sys

from postman.errors import BadInput
from postman.mail.draft import BODY_LIMIT, too_large
from postman.text import decode

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import BinaryIO

    from postman.office.office import Office


def read_body(office: Office, message: str | None, path: str | None, unsent: list[str] | None = None) -> str:
    """The editor's file is added to `unsent`, so that a failed send does not lose what a person typed."""
    if message is not None and path is not None:
        raise BadInput("bad_flags", "give the body with -m or with --file, not both")
    if message is not None:
        return os.fsencode(message).decode(errors="surrogateescape")
    if path not in (None, "-"):
        return _from_file(office, str(path))
    if sys.stdin is None:
        return ""
    return _from_editor(office, unsent) if sys.stdin.isatty() else _read(sys.stdin.buffer)


def _read(file: BinaryIO) -> str:
    data = file.read(BODY_LIMIT + 1)
    if len(data) > BODY_LIMIT:
        raise too_large()
    # Stray bytes stay as surrogates, for `deliver` to replace with a warning.
    try:
        return decode(data, "surrogateescape")
    except UnicodeDecodeError:  # it began as UTF-16 does, and is not
        return data.decode(errors="surrogateescape")


def _from_file(office: Office, path: str) -> str:
    from postman.mail.attachments import refuse_store_file

    refuse_store_file(office.place.home, path)
    try:
        with open(path, "rb") as file:
            return _read(file)
    except OSError as error:
        raise BadInput("bad_file", f"cannot read the body from {path}: {error.strerror}") from None


def _from_editor(office: Office, unsent: list[str] | None) -> str:
    from postman.office.caller import AGENT_VARIABLES

    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR")
    if not editor or not os.isatty(1) or any(name in os.environ for name in AGENT_VARIABLES):
        raise BadInput(
            "empty_body", "no body; give it on stdin, with -m TEXT or with --file PATH, or set EDITOR"
        )
    import subprocess
    import tempfile

    file, path = tempfile.mkstemp(".md", "postman-")
    os.close(file)
    try:
        if subprocess.run(["/bin/sh", "-c", f'{editor} "$1"', "sh", path]).returncode:
            raise BadInput("empty_body", f"{editor} failed, so nothing was sent")
        return _from_file(office, path)
    finally:
        if unsent is not None and os.path.getsize(path):
            unsent.append(path)
        else:
            os.unlink(path)
