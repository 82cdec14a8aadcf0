"""opencode."""

from __future__ import annotations

from postman.runtimes.runtime import Launch, Runtime, Wishes
from postman.runtimes.screen import Reading, Screen, at_composer, found

DIALOG = r"Allow once|enter (confirm|submit)"


def read(screen: Screen) -> Reading:
    box = _composer(screen)
    if not box:
        return Reading("dialog" if found(DIALOG, screen.filled()[-4:]) else "not-ready")
    margin = screen.row(box.start).index("┃") + 3
    footer = screen.filled(box.stop + 3)
    if screen.row(box.stop + 1)[margin:].startswith("Shell"):
        return Reading("not-ready")
    text = screen.text(box, margin)
    empty = len(box) == 1 and screen.cursor_x == margin and (not text or text.startswith("Ask anything"))
    return at_composer(
        None if empty else text, working=found(r"esc (again to )?interrupt", footer), failed=False
    )


def _composer(screen: Screen) -> range | None:
    """The text rows of the barred block that holds the cursor. Under them: a gap, the model, a foot."""
    bar = screen.row(screen.cursor_y).find("┃")
    if not screen.cursor_shown or bar < 0:
        return None
    top = foot = screen.cursor_y
    while screen.row(top - 1)[bar : bar + 1] == "┃":
        top -= 1
    while screen.row(foot)[bar : bar + 1] == "┃":
        foot += 1
    box = range(top + 1, foot - 2)
    return box if screen.row(foot)[bar : bar + 1] == "╹" and screen.cursor_y in box else None


def launch(wishes: Wishes) -> Launch:
    return Launch(["opencode", *wishes.args], {"OPENCODE_DISABLE_TERMINAL_TITLE": "1"})


RUNTIME = Runtime("opencode", "opencode-ai", read, launch)
