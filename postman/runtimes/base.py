"""What the CLIs' files share: the `Runtime` that each fills in, and the `Screen` that each reads.

A CLI's reader goes by the cursor, the box around it and the cells' attributes. Where it needs words, it takes
them only from a place in which the conversation is never drawn.
"""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

from postman.runtimes.failures import Failure
from postman.runtimes.hook_formats import CARRY_ON as CARRY_ON
from postman.runtimes.hook_formats import MAIL as MAIL
from postman.runtimes.transcripts import Counter, Entry

Environ = Mapping[str, str]

# What an agent may run unasked. None of these starts a program, changes the chart or approves anything.
MAIL_VERBS = ("send", "reply", "pop", "ask", "wait", "inbox", "show", "unread", "cancel", "reject")
READING_VERBS = ("status", "whoami", "check", "thread", "search", "log", "graph")
SHIM_VERBS = ("send-heredoc", "pop", "get-status", "get-status-oneline", "inspect-input", "inspect-message")
PERMITTED = (
    *(f"postman {verb}" for verb in MAIL_VERBS + READING_VERBS),
    *(f"tmux-a2a-postman {verb}" for verb in (*SHIM_VERBS, "inspect-command-approvals", "version")),
)

_STRING_OR_COMMENT = re.compile(r'("(?:\\.|[^"\\])*")|//[^\n]*|/\*.*?\*/|,(?=\s*[]}])', re.S)
_MODIFIERS = {"shift": 1, "alt": 2, "meta": 2, "option": 2, "opt": 2, "ctrl": 4, "control": 4}

HOOK_SECONDS = 600  # generous, so that a turn hook's own limit is the one that counts
PERMISSION_SECONDS = 90_000  # beyond the longest `deny_after`, so that the hook is there to deny


@dataclass(frozen=True)
class LaunchOptions:
    """What postman wants of one launch, whichever CLI it is."""

    folder: Path  # for this member's launch files; no sandbox can write there
    environ: Environ
    postman: Sequence[str]  # the command that hooks call
    briefing: str
    writable: Sequence[str] = ()  # folders that a sandbox must let the agent write
    cwd: Path = Path()
    memory: str = ""  # the folder of the notes that the briefing tells the agent to keep
    readable: Sequence[str] = ()  # folders that the briefing or a letter tells it to read from
    args: Sequence[str] = ()
    resume: str = ""  # the conversation to go on with
    allowed_mcp: Sequence[str] | None = None
    turn_hooks: Collection[str] = ()  # the chart's events, for those that are too costly to wire always

    def hook(self, event: str, agent: str) -> str:
        """Return a hook's command line. All members share it, as Codex asks about each new line."""
        return shlex.join([*self.postman, "hook", event, "--agent", agent])


@dataclass(frozen=True)
class Launch:
    """The command that starts a CLI, and what must be in place for it."""

    argv: Sequence[str]
    env: Mapping[str, str] = field(default_factory=dict)  # on top of the caller's own
    files: Mapping[Path, str] = field(default_factory=dict)  # to be written first
    links: Mapping[Path, Path] = field(default_factory=dict)  # likewise, each to its target


@dataclass(frozen=True)
class ConfigProblem:
    """A setting of the user's own that keeps postman from working."""

    check: str  # hooks or sandbox
    message: str
    fix: str


@dataclass(frozen=True)
class Runtime:
    """One agent CLI: how to read its screen, launch it, check its settings and submit a prompt."""

    name: str  # also its command
    package: str  # on npm
    read: Callable[[Screen], Reading]
    launch: Callable[[LaunchOptions], Launch]
    config_problems: Callable[[Environ, Sequence[str]], Iterable[ConfigProblem]]  # given the launch's args
    submit_keys: Callable[[Environ], Sequence[str]]  # their names, by the user's bindings, best first
    resumes_late: bool = False  # until its first hook, a prompt would miss the conversation being resumed
    harmless_key: str | None = None  # one that a dialog ignores, and so may submit during a turn
    # Given a conversation's id and a nudge, the command that queues it there; empty if that is no such id.
    queue: Callable[[str, str], Sequence[str]] = lambda conversation, nudge: ()
    # Given a transcript's entry and its time, the failure that it records, `ANSWERED`, or None for neither.
    outcome: Callable[[Entry, float], Failure | None] | None = None
    flicker: float = 0  # for how many seconds it may look idle between two steps of one turn
    counter: Counter | None = None  # without one, its tokens are unknown
    has_namesakes: bool = False  # other programs have its name, so the name alone proves nothing
    tested: str = ""  # the version that `make test-agents` runs

    def submit(self, environ: Environ) -> str:
        """Return the bytes that submit the composer, or none if the user's bindings leave no usable key."""
        try:
            return next(filter(None, map(key_bytes, self.submit_keys(environ))), "")
        except (AttributeError, LookupError, TypeError):  # bindings of the wrong shape
            return self.harmless_key or "\r"


def key_bytes(name: str) -> str:
    """Return the bytes of a key such as `enter`, `ctrl+s` or `alt-return`, or none for any other kind."""
    *modifiers, key = re.split("[+-]", name.strip().lower())
    if not set(modifiers) <= set(_MODIFIERS):
        return ""
    held = sum({_MODIFIERS[each] for each in modifiers})
    if key in ("enter", "return"):
        return f"\x1b[13;{held + 1}u" if held else "\r"
    if held == 4 and re.fullmatch("[abe-y]", key):  # the other three may end or suspend a program
        return chr(ord(key) - 96)
    return "\t" if (held, key) == (0, "tab") else ""


def home_of(environ: Environ) -> Path:
    return Path(environ.get("HOME") or Path.home())


def setting(path: Path, *keys: str) -> Any:
    """Return a value from a JSON file, which may have comments. None if it is missing or unreadable."""
    try:
        value = json.loads(_STRING_OR_COMMENT.sub(r"\1", path.read_text(encoding="utf-8-sig")))
        for key in keys:
            value = value[key]
    except (OSError, ValueError, LookupError, TypeError):
        return None
    return value


State = Literal["ready", "busy", "draft", "dialog", "not-ready", "gone", "limited"]

# However they are wrapped, and however many: a CLI that stalls, or puts back what it had queued, joins them.
_NUDGES = re.compile("({})+".format("|".join(re.escape(line.replace(" ", "")) for line in (MAIL, CARRY_ON))))
_NUDGE_TAIL = 15  # letters; a shorter end of a nudge may well be a person's draft
_ESCAPE = re.compile(r"\x1b\[([0-9;:]*)m|\x1b\].*?(?:\x07|\x1b\\)|[\x0e\x0f]")


class Reading(NamedTuple):
    """What a screen says. `ready` and `limited` are both idle with no draft; `limited` follows a failure."""

    state: State
    composer: str = ""  # a draft or a nudge, its rows joined by spaces
    working: bool = False  # a turn is running, which a draft does not rule out
    why: str = ""  # for `not-ready`: what is true of the screen, in words for status
    failure: str = ""  # the CLI's own notice that the last call to the model failed

    @property
    def holds_nudge(self) -> bool:
        return bool(self.composer) and self.state != "draft"


NO_COMPOSER = Reading("not-ready", why="its screen shows no composer that postman knows")
SHELL_MODE = Reading("not-ready", why="its composer is in shell mode")
ASIDE = Reading("not-ready", why="a side chat or a subagent is in view; go back to its main conversation")
HINT_OR_DRAFT = Reading("not-ready", why="its composer holds a hint or a draft, which look alike here")


class Cell(NamedTuple):
    char: str
    dim: bool = False
    inverse: bool = False
    italic: bool = False
    colour: str = ""  # the SGR parameters of the foreground


@dataclass(frozen=True)
class Screen:
    """A pane as tmux shows it."""

    capture: str  # capture-pane -e -p, without -J
    command: str  # pane_current_command
    cursor_x: int
    cursor_y: int
    cursor_shown: bool  # cursor_flag
    dead: bool = False  # pane_dead
    pid: int = 0  # pane_pid
    width: int = 80  # pane_width

    @cached_property
    def rows(self) -> list[str]:
        return [row.rstrip(" ") for row in _ESCAPE.sub("", self.capture).split("\n")]

    def row(self, y: int) -> str:
        return self.rows[y] if 0 <= y < len(self.rows) else ""

    def filled(self, start: int = 0, stop: int | None = None) -> list[str]:
        """The rows in that range that are not blank."""
        return [row for row in self.rows[start:stop] if row.strip()]

    def paragraph(self, stop: int | None = None) -> list[str]:
        """The last run of rows above `stop` that has no blank one in it."""
        text = "\n".join(row if row.strip() else "" for row in self.rows[:stop])
        return text.strip("\n").rpartition("\n\n")[2].split("\n")

    def cells(self, y: int) -> list[Cell]:
        """Row `y` with its styles. tmux carries a style over from the rows above, so those are read too."""
        lines = self.capture.split("\n")
        if not 0 <= y < len(lines):
            return []
        style = Cell("")
        for codes in _ESCAPE.finditer("".join(lines[:y])):
            style = _restyled(style, codes[1])
        cells: list[Cell] = []
        for index, part in enumerate(_ESCAPE.split(lines[y])):
            if index % 2:
                style = _restyled(style, part)
            else:
                cells += [Cell(char, *style[1:]) for char in part]
        return cells

    def ink(self, y: int, start: int = 0, stop: int | None = None) -> list[Cell]:
        """The cells of row `y`, in that range, that are not blank."""
        return [cell for cell in self.cells(y)[start:stop] if not cell.char.isspace()]

    def outdented(self, stop: int, indent: int = 1) -> int:
        """The nearest row above `stop` that has text within its first `indent` columns, or -1."""
        return next((y for y in range(stop - 1, -1, -1) if self.row(y)[:indent].strip()), -1)

    def box(self, indent: int, border: str) -> range:
        """The rows around the cursor, from a prompt to a border. All but the first are indented.

        A box with no border above it is only shaded, and ends at a blank row. Empty if there is no such box.
        """
        top = self.outdented(self.cursor_y + 1, indent)
        if top < 0 or not re.fullmatch(f"{border}|", self.row(top - 1)):
            return range(0)
        closing = border if self.row(top - 1) else ""
        for y in range(self.cursor_y + 1, len(self.rows) + 1):
            if re.fullmatch(closing, self.row(y)):
                return range(top, y)
            if self.row(y)[:indent].strip():
                break
        return range(0)

    def text(self, rows: range, indent: int) -> str:
        return " ".join(self.row(y)[indent:].strip() for y in rows).strip()


def at_composer(text: str | None, *, working: bool = False, failure: str = "") -> Reading:
    """The reading of a screen whose cursor is in the composer. `text` is None when that is empty.

    A nudge that was never submitted may stay there all night, so it changes no state.
    """
    if text is not None and not _NUDGES.fullmatch(letters := squeezed(text)):
        if len(letters) >= _NUDGE_TAIL and any(squeezed(line).endswith(letters) for line in (MAIL, CARRY_ON)):
            return Reading("not-ready", "", working, "its composer is too small to show all that it holds")
        return Reading("draft", text, working, failure=failure)
    state: State = "busy" if working else "limited" if failure else "ready"
    return Reading(state, text or "", working, failure=failure)


def squeezed(*rows: str) -> str:
    """The text without its white space, and so the same however it was wrapped."""
    return "".join("".join(rows).split())


def found(pattern: str, rows: list[str]) -> bool:
    return any(re.search(pattern, row) for row in rows)


@lru_cache(maxsize=1024)
def _restyled(style: Cell, parameters: str | None) -> Cell:
    if parameters is None:  # a hyperlink or a change of character set
        return style
    for code in re.findall(r"[345]8;5;\d+|[345]8;2;\d+;\d+;\d+|[\d:]+", parameters or "0"):
        if code == "0":
            style = Cell("")
        elif code in ("2", "22"):
            style = style._replace(dim=code == "2")
        elif code in ("3", "23"):
            style = style._replace(italic=code == "3")
        elif code in ("7", "27"):
            style = style._replace(inverse=code == "7")
        elif re.fullmatch(r"[39][0-79]|38[;:].*", code):
            style = style._replace(colour="" if code == "39" else code)
    return style
