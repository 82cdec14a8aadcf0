"""One run of a verb: its office, its input (a body, or a person's yes), its output, and its failure."""

from __future__ import annotations

import os
import stat
import sys

from postman.cli.verb import AS, BODY, COMMON, TEAM
from postman.errors import BadInput, MachineFault, PostmanError, Refused
from postman.lean import dumps
from postman.mail.draft import BODY_LIMIT, too_large
from postman.text import columns, decode, one_line, quoted, visible

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any, BinaryIO

    from postman.api import Office
    from postman.cli.verb import Verb
    from postman.office.locate import OfficePaths


NEEDS_ATTENTION = 5
INTERRUPTED = 130
_TERMINAL_CODES = {code: f"\\u{code:04x}" for code in range(127, 160)}


class Call:
    """What a verb's function is given: the common flags, the office that they name, and the output."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.values = values
        self.json: bool = values.get("json", False)
        self.on_failure: dict[str, Any] = {}  # what `--json` prints beside the error
        self._office: Office | None = None
        self._warned: set[str] = set()
        self.answered = False  # `--json` has printed its one object
        self.hint = ""  # a line to add to a refusal
        self.unsent: list[str] = []  # the file in which a person wrote the body

    @property
    def paths(self) -> OfficePaths:
        from postman.office.locate import find

        return (
            self._office.paths if self._office else find(self.values.get("config"), self.values.get("home"))
        )

    @property
    def office(self) -> Office:
        if not self._office:
            from postman.api import Office

            self._office = Office(self.paths, self.values.get("team"), self.values.get("as_node"), "cli")
            self.warn(self._office.store_warning)
            self.warn(self._office.chart_warning)
        return self._office

    def body(self, words: Sequence[str] = ()) -> str:
        """Return the body: the words that were typed after the verb, or else what `read_body` finds."""
        message, path = self.values["message"], self.values["file"]
        if list(words) == ["-"] and message is None and path is None:
            path = "-"
        elif words:
            message = " ".join(words)
            if other := self.other_body():
                raise BadInput(
                    "bad_flags",
                    f"the body is given twice, as {quoted(one_line(message, 40))} and {other}, so nothing "
                    "was sent. Give it once; several recipients take commas between them",
                )
            if _stdin_may_come():
                self.warn("stdin is not read, as the text was typed; -m TEXT sends it without this warning")
        return read_body(self.office, message, path, self.unsent)

    def other_body(self) -> str:
        """Say how a body is given apart from the typed words; empty if none is."""
        given = [f"with {flag.short or flag.name}" for flag in BODY if self.values[flag.key] is not None]
        return given[0] if given else "on stdin (-m TEXT ignores stdin)" if _stdin_waits() else ""

    def command(self, words: str) -> str:
        """Return a command to suggest, with the flags that this caller needs to run it as shown."""
        from postman.office import locate

        values = dict(self.values)
        if values.get(AS.key) and self._office and (me := self._office.known_caller):
            values[AS.key] = me.label(self._office.team)  # it may have been renamed while it waited
        given = [f"{flag.name} {quoted(value)}" for flag in (TEAM, AS) if (value := values.get(flag.key))]
        if self.values.get("config") or self.values.get("home"):
            given += map(quoted, locate.flags(self.paths))
        return " ".join(["postman", words, *given])

    def result(self, data: Mapping[str, Any], text: str = "") -> None:
        """Print `data` under --json, and otherwise `text`, with any control codes spelled out."""
        if self.json:
            write_json(data)
            self.answered = True
        elif text:
            write(visible(text) + "\n")

    def warn(self, warning: str) -> None:
        if warning and warning not in self._warned:
            self._warned.add(warning)
            note(_folded(f"warning: {warning}"))

    def close(self) -> None:
        if self._office:
            self._office.close()
        for path in self.unsent:
            os.unlink(path)


def perform(verb: Verb, values: dict[str, Any]) -> int:
    """Run a verb, report any failure, and return the exit code."""
    call = Call(values)
    try:
        own = {}
        for flag in verb.flags:
            if flag not in COMMON and flag not in BODY:
                value = values[flag.key]
                own[flag.key] = flag.read(value) if flag.read and value is not None else value
        return verb.action(call, **own) or 0
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:  # the reader has gone, as after `| head`
        return 1 if verb.fails_with is None else verb.fails_with
    except Exception as error:
        if os.environ.get("POSTMAN_DEBUG"):
            raise
        code = report(
            as_postman_error(error), verb, call.on_failure if call.json and not call.answered else None
        )
        if call.hint and isinstance(error, Refused):
            note(call.hint)
        if call.unsent and not isinstance(error, Refused):  # what is refused is kept as a dead letter
            note(f"Your text is kept; send it with --file {quoted(call.unsent.pop())}")
        return code
    finally:
        call.close()


def as_postman_error(error: Exception) -> PostmanError:
    """Return any exception as one of postman's errors, with a code and a message."""
    if isinstance(error, PostmanError):
        return error
    if isinstance(error, OSError):
        return MachineFault(
            "system",
            f"{error.filename}: {error.strerror}" if error.filename else str(error.strerror or error),
        )
    if isinstance(error, UnicodeEncodeError):
        return BadInput("bad_text", "an argument is not valid UTF-8")
    return MachineFault("internal", f"unexpected {error!r}; POSTMAN_DEBUG=1 shows where, for a bug report")


def report(error: PostmanError, verb: Verb | None, data: Mapping[str, Any] | None) -> int:
    """Print an error, as JSON too if `data` is given, and return the exit code."""
    note(f"postman: {error.message}")
    if data is not None:
        try:
            write_json({**data, "error": {"code": error.code, "message": error.message}})
        except OSError:
            pass
    return error.exit_code if verb is None or verb.fails_with is None else verb.fails_with


def write(text: str) -> None:
    """Write to stdout, as UTF-8 whatever the locale.

    It flushes, so that a failure shows before mail is marked read.
    """
    if sys.stdout is None:
        raise MachineFault("no_output", "stdout is closed")
    data = memoryview(text.encode(errors="replace"))
    try:
        sys.stdout.flush()
        while data:
            data = data[sys.stdout.buffer.write(data) :]  # an unbuffered stream may take only a part
        sys.stdout.buffer.flush()
    except OSError as error:
        error.filename = "stdout"
        raise


def write_json(data: Mapping[str, Any]) -> None:
    text = dumps(data)
    write((text.translate(_TERMINAL_CODES) if on_terminal() else text) + "\n")


def note(line: str) -> None:
    """Write a line to stderr, with any control codes spelled out."""
    try:
        sys.stderr.write(visible(line) + "\n")
        sys.stderr.flush()
    except (OSError, AttributeError):
        pass  # nobody is listening, and that must not change the exit code


def _folded(line: str) -> str:
    """Fold a line between words, if stderr is a terminal too narrow for it. A `command` stays whole.

    textwrap counts letters, not cells, and would bring `re` onto the quick path.
    """
    try:
        width = os.get_terminal_size(2).columns
    except OSError:
        return line
    if not width or "\n" in line:
        return line
    parts = [part if at % 2 else part.replace(" ", "\n") for at, part in enumerate(line.split("`"))]
    first, *words = "`".join(parts).split("\n")
    rows = [first]
    for word in words:
        if columns(f"{rows[-1]} {word}") <= width:
            rows[-1] += f" {word}"
        else:
            rows.append(f"  {word}")
    return "\n".join(rows)


def on_terminal() -> bool:
    return bool(sys.stdout and sys.stdout.isatty())


def has_keyboard() -> bool:
    return bool(sys.stdin and sys.stdin.isatty())


def read_body(office: Office, message: str | None, path: str | None, unsent: list[str] | None = None) -> str:
    """Return the body from `-m`, `--file`, stdin or a person's editor.

    The editor's file is added to `unsent`, so that a failed send does not lose what a person typed.
    """
    if message is not None and path is not None:
        raise BadInput("bad_flags", "give the body with -m or with --file, not both")
    if message is not None:
        return os.fsencode(message).decode(errors="surrogateescape")
    if path not in (None, "-"):
        return _from_file(office, str(path))
    if sys.stdin is None:
        return ""
    return _from_editor(office, unsent) if sys.stdin.isatty() else _read(sys.stdin.buffer)


def _stdin_may_come() -> bool:
    """True if stdin is a pipe whose writer has neither written nor ended."""
    from select import select

    try:
        return stat.S_ISFIFO(os.fstat(sys.stdin.fileno()).st_mode) and not select([sys.stdin], [], [], 0)[0]
    except (OSError, ValueError, AttributeError):
        return False


def _stdin_waits() -> bool:
    """True if text has been piped or redirected to stdin. It neither reads nor waits.

    A file that is partly read belongs to a shell's loop.
    """
    try:
        about = os.fstat(stdin := sys.stdin.fileno())
        if stat.S_ISREG(about.st_mode):
            return about.st_size > 0 and not os.lseek(stdin, 0, os.SEEK_CUR)
        if stat.S_ISCHR(about.st_mode):  # a terminal, or /dev/null
            return False
        from fcntl import ioctl
        from termios import FIONREAD

        return any(ioctl(stdin, FIONREAD, bytes(4)))
    except (OSError, ValueError, AttributeError):
        return False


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

    refuse_store_file(office.paths.home, path)
    try:
        with open(path, "rb") as file:
            return _read(file)
    except OSError as error:
        raise BadInput("bad_file", f"cannot read the body from {path}: {error.strerror}") from None


def _from_editor(office: Office, unsent: list[str] | None) -> str:
    from postman.runtimes.hook_formats import AGENT_VARIABLES

    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR")
    if not editor or not os.isatty(1) or any(name in os.environ for name in AGENT_VARIABLES):
        raise BadInput(
            "empty_body",
            "no body; add the text in quotes, give it on stdin or with --file PATH, or set EDITOR",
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


def confirmed(question: str) -> bool:
    """Ask a yes-or-no question. With no terminal to ask on, the answer is no."""
    if not has_keyboard():
        return False
    sys.stderr.write(f"{question} [y/N] ")
    sys.stderr.flush()
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def require_yes(question: str, undone: str) -> None:
    """Ask a question, and raise Refused unless the answer is yes. `undone` says what did not happen."""
    if not has_keyboard():
        raise Refused("not_approved", f"{undone}, as there is no terminal to ask on; add --yes")
    if not confirmed(question):
        raise Refused("not_approved", undone)
