"""Codex."""

from __future__ import annotations

from postman.runtimes.runtime import Launch, Runtime, Wishes
from postman.runtimes.screen import Reading, Screen, at_composer, found

RULE = r"─{8,}.*"
DIALOG = r"(?i)\benter (to )?(confirm|continue|submit|select)\b|^ *› \d+\. "


def read(screen: Screen) -> Reading:
    box = screen.between(RULE, RULE)
    if not screen.cursor_shown or not box or not screen.row(box.start).startswith("›"):
        return Reading("dialog" if found(DIALOG, screen.filled()[-8:]) else "not-ready")
    above, footer = screen.filled(0, box.start - 1), screen.filled(box.stop + 1)
    # A composer is drawn before the trust dialog too; only a live one has the model's name under it.
    if len(footer) < 2 and not found(r"^  [^?← ].* · ", footer):
        return Reading("not-ready")
    typed = any(cell.char != " " and not cell.dim for cell in screen.cells(box.start)[2:])
    return at_composer(
        screen.text(box, 2) if typed or len(box) > 1 or screen.cursor_x != 2 else None,
        working=found("esc to interrupt", above[-1:]),
        failed=False,
    )


def launch(wishes: Wishes) -> Launch:
    return Launch(["codex", "--no-daemon", "-c", "tui.terminal_title=[]", *wishes.args])


# Enter would abandon a request in flight and approve a dialog. Tab queues, and dialogs ignore it.
RUNTIME = Runtime("codex", "@openai/codex", read, launch, submit="\t", submits_while_busy=True)
