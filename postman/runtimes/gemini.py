"""Gemini CLI."""

from __future__ import annotations

from postman.runtimes.runtime import Launch, Runtime, Wishes
from postman.runtimes.screen import Reading, Screen, at_composer, found

DIALOG = r"^ *│ +● +\d+\. "
PLACEHOLDER = "  Type your message or @path/to/file"


def read(screen: Screen) -> Reading:
    box = screen.between("▄{8,}|─{8,}", "▀{8,}|─{8,}")
    if not box or not screen.row(box.start).startswith((" >", " *")):  # the star is YOLO mode
        return Reading("dialog" if found(DIALOG, screen.filled()[-14:]) else "not-ready")
    above = screen.filled(0, box.start - 1)
    empty = len(box) == 1 and screen.cursor_x == 3 and screen.row(box.start)[3:] == PLACEHOLDER
    return at_composer(
        None if empty else screen.text(box, 3),
        working=found(r"\(esc to cancel", above[-4:]),
        failed=False,
    )


def launch(wishes: Wishes) -> Launch:
    return Launch(["gemini", *wishes.args])


RUNTIME = Runtime("gemini", "@google/gemini-cli", read, launch)
