"""Claude Code."""

from __future__ import annotations

import json
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from postman.runtimes.runtime import (
    HOOK_SECONDS,
    PERMITTED,
    Ailment,
    Launch,
    Runtime,
    Wishes,
    home_of,
    setting,
)
from postman.runtimes.screen import Reading, Screen, at_composer, found
from postman.runtimes.wire import EVENTS, WAIT

RULE = r"─{8,}.*"
PROMPT = "❯\xa0"  # dialogs and the agents view follow the arrow with an ordinary space
DIALOG = r"(?i)\b(esc to (cancel|exit|go back|close)|enter to (confirm|select|continue))\b|^ *❯ \d+\. "
SPINNER = r"^[·✢✳✶✻✽*] .*(…|Retrying)"
FAILURE = r"^(∷|● (?=API)| +⎿)\s*(API Error|You.ve (hit|reached) your|Credit balance|.*run /login)"
RETRY = "Send a message to try again"  # the placeholder after a failed turn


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
        failed=RETRY in screen.row(box.start) or found(FAILURE, latest[:3]),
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
    hooks: dict[str, list[dict[str, object]]] = {
        event: [{"type": "command", "command": wishes.hook(event, "claude"), "timeout": HOOK_SECONDS}]
        for event in EVENTS["claude"]
    }
    waiter = {
        "type": "command",
        "command": f"exec {wishes.hook(WAIT, 'claude')}",  # so that its parent is the agent
        "asyncRewake": True,
        "timeout": 86400,
    }
    for event in ("SessionStart", "Stop"):
        hooks[event].append(waiter | {"rewakeMessage": "postman:", "rewakeSummary": "postman has mail"})
    settings: dict[str, object] = {
        "hooks": {event: [{"hooks": commands}] for event, commands in hooks.items()},
        "permissions": {"allow": [f"Bash({command}:*)" for command in PERMITTED]},
        "sandbox": {"filesystem": {"allowWrite": list(wishes.writable)}},
    }
    if wishes.allowed_mcp is not None:
        settings["allowedMcpServers"] = [{"serverName": name} for name in wishes.allowed_mcp]
    settings_file, briefing_file = wishes.folder / "settings.json", wishes.folder / "briefing.md"
    argv = ["claude", "--settings", str(settings_file), "--append-system-prompt-file", str(briefing_file)]
    return Launch(
        [*argv, *(["--resume", wishes.resume] if wishes.resume else []), *wishes.args],
        {"CLAUDE_CODE_DISABLE_TERMINAL_TITLE": "1"},
        {settings_file: json.dumps(settings, indent=2), briefing_file: wishes.briefing},
    )


def ailments(environ: Mapping[str, str], args: Sequence[str]) -> Iterator[Ailment]:
    own = Path(environ.get("CLAUDE_CONFIG_DIR") or home_of(environ) / ".claude", "settings.json")
    if setting(own, "disableAllHooks"):
        yield Ailment("hooks", "Claude Code's hooks are turned off", f"remove disableAllHooks from {own}")
    for flag in sorted({"--bare", "--safe-mode", "--settings"} & {arg.partition("=")[0] for arg in args}):
        yield Ailment("hooks", f"{flag} displaces postman's hooks", f"remove {flag} from args")
    missing = sys.platform == "linux" and not all(map(shutil.which, ("bwrap", "socat")))
    if missing and setting(own, "sandbox", "enabled"):
        yield Ailment("sandbox", "Claude Code's sandbox cannot start", "sudo apt install bubblewrap socat")


RUNTIME = Runtime("claude", "@anthropic-ai/claude-code", read, launch, ailments)
