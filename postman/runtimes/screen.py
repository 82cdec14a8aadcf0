"""A pane as tmux shows it, and what can be read from that."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

State = Literal["ready", "busy", "draft", "dialog", "not-ready", "gone", "limited"]

# The nudges: harmless in a shell, and with no word from a sender.
MAIL = "You have mail. Read it with: postman pop"
CARRY_ON = "Carry on. See what you owe with: postman whoami"

# However they are wrapped, and however many: a CLI that stalls, or puts back what it had queued, joins them.
_NUDGES = re.compile("({})+".format("|".join(re.escape(line.replace(" ", "")) for line in (MAIL, CARRY_ON))))
_ESCAPE = re.compile(r"\x1b\[([0-9;:]*)m|\x1b\].*?(?:\x07|\x1b\\)|[\x0e\x0f]")


class Reading(NamedTuple):
    """`ready` and `limited` both mean an idle agent with no draft; `limited` after a failed turn."""

    state: State
    composer: str = ""  # a draft or a nudge, its rows joined by spaces
    working: bool = False  # a turn is running, which a draft does not rule out

    @property
    def holds_nudge(self) -> bool:
        return bool(self.composer) and self.state != "draft"


class Cell(NamedTuple):
    char: str
    dim: bool = False
    inverse: bool = False
    colour: str = ""  # the SGR parameters of the foreground


@dataclass(frozen=True)
class Screen:
    capture: str  # capture-pane -e -p, without -J
    command: str  # pane_current_command
    cursor_x: int
    cursor_y: int
    cursor_shown: bool  # cursor_flag
    dead: bool = False  # pane_dead
    pid: int = 0  # pane_pid

    @cached_property
    def rows(self) -> list[str]:
        return [row.rstrip(" ") for row in _ESCAPE.sub("", self.capture).split("\n")]

    def row(self, y: int) -> str:
        return self.rows[y] if 0 <= y < len(self.rows) else ""

    def filled(self, start: int = 0, stop: int | None = None) -> list[str]:
        """The rows in that range that are not blank."""
        return [row for row in self.rows[start:stop] if row.strip()]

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

    def between(self, top: str, bottom: str) -> range | None:
        """The rows around the cursor that lie between two borders, given as regular expressions."""
        above = (y for y in range(self.cursor_y - 1, -1, -1) if re.fullmatch(top, self.row(y)))
        below = (y for y in range(self.cursor_y + 1, len(self.rows)) if re.fullmatch(bottom, self.row(y)))
        first, last = next(above, None), next(below, None)
        return None if first is None or last is None else range(first + 1, last)

    def text(self, rows: range, indent: int) -> str:
        return " ".join(self.row(y)[indent:].strip() for y in rows).strip()


def at_composer(text: str | None, *, working: bool = False, failed: bool = False) -> Reading:
    """The reading of a screen whose cursor is in the composer. `text` is None when that is empty.

    A nudge that was never submitted may stay there all night, so it changes no state.
    """
    if text is not None and not _NUDGES.fullmatch("".join(text.split())):
        return Reading("draft", text, working)
    return Reading("busy" if working else "limited" if failed else "ready", text or "", working)


def found(pattern: str, rows: list[str]) -> bool:
    return any(re.search(pattern, row) for row in rows)


def _restyled(style: Cell, parameters: str | None) -> Cell:
    if parameters is None:  # a hyperlink or a change of character set
        return style
    for code in re.findall(r"[345]8;5;\d+|[345]8;2;\d+;\d+;\d+|[\d:]+", parameters or "0"):
        if code == "0":
            style = Cell("")
        elif code in ("2", "22"):
            style = style._replace(dim=code == "2")
        elif code in ("7", "27"):
            style = style._replace(inverse=code == "7")
        elif re.fullmatch(r"[39][0-79]|38[;:].*", code):
            style = style._replace(colour="" if code == "39" else code)
    return style
