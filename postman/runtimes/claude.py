"""Claude Code."""

from __future__ import annotations

from postman.runtimes.runtime import Launch, Runtime, Wishes
from postman.runtimes.screen import Reading, Screen, at_composer, found

RULE = r"─{8,}.*"
PROMPT = "❯\xa0"  # dialogs and the agents view follow the arrow with an ordinary space
DIALOG = r"(?i)\b(esc to (cancel|exit|go back|close)|enter to (confirm|select|continue))\b|^ *❯ \d+\. "
SPINNER = r"^[·✢✳✶✻✽*] .*(…|Retrying)"
FAILURE = r"API Error|(?i:hit your .*limit|limit reached|credit balance is too low)|/login"


def read(screen: Screen) -> Reading:
    box = screen.between(RULE, RULE)
    if not box or not screen.row(box.start).startswith(PROMPT):
        return Reading("dialog" if found(DIALOG, screen.filled()[-8:]) else "not-ready")
    above, footer = screen.filled(0, box.start - 1), screen.filled(box.stop + 1)
    if found("Send or clear your message to answer", above[-2:]):
        return Reading("not-ready")  # a dialog waits behind the draft
    latest = _latest(above)
    return at_composer(
        None if _empty(screen, box) else screen.text(box, 2),
        working=found("esc to interrupt", footer) or found(SPINNER, latest[:1]),
        failed=False,
    )


def _latest(rows: list[str]) -> list[str]:
    """The transcript's last entry: a row that starts at the margin, and the indented ones under it."""
    starts = [index for index, row in enumerate(rows) if not row.startswith(" ")]
    return rows[starts[-1] :] if starts else rows


def _empty(screen: Screen, box: range) -> bool:
    """A placeholder is dim, except for its first letter, on which the cursor is drawn."""
    cells = [cell for cell in screen.cells(box.start)[2:] if cell.char != " "]
    placeholder = len(cells) > 1 and (cells[0].dim or cells[0].inverse) and all(c.dim for c in cells[1:])
    return len(box) == 1 and screen.cursor_x == 2 and (placeholder or not cells)


def launch(wishes: Wishes) -> Launch:
    return Launch(["claude", *wishes.args], {"CLAUDE_CODE_DISABLE_TERMINAL_TITLE": "1"})


RUNTIME = Runtime("claude", "@anthropic-ai/claude-code", read, launch)
