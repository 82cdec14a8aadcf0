"""Codex."""

from __future__ import annotations

import json
import os
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from postman.runtimes.runtime import Ailment, Launch, Runtime, Wishes, home_of
from postman.runtimes.screen import Reading, Screen, at_composer, found
from postman.runtimes.wire import EVENTS

RULE = r"─{8,}.*"
QUEUED = r"• (Queued|Messages to be submitted)"
DIALOG = r"(?i)\benter (to )?(confirm|continue|submit|select)\b|^ *› \d+\. "


def read(screen: Screen) -> Reading:
    # On a terminal that tells its background colour, the composer is shaded and has no rules.
    box = screen.between(RULE, RULE) or screen.between("", "")
    if not screen.cursor_shown or not box or not screen.row(box.start).startswith("›"):
        return Reading("dialog" if found(DIALOG, screen.filled()[-8:]) else "not-ready")
    above, footer = screen.filled(0, box.start - 1), screen.filled(box.stop + 1)
    # A composer is drawn before the trust dialog too; only a live one has the model's name under it.
    if len(footer) < 2 and not found(r"^  [^?← ].* · ", footer):
        return Reading("not-ready")
    placeholder = {cell.dim for cell in screen.cells(box.start)[2:] if cell.char != " "} == {True}
    return at_composer(
        None if placeholder and len(box) == 1 and screen.cursor_x == 2 else screen.text(box, 2),
        working=found(r"esc to interrupt|^[•◦] Working \(", _status(screen, box)),
        failed=_failed(above),
    )


def _status(screen: Screen, box: range) -> list[str]:
    """The row that says whether a turn is running. Queued messages are listed under it."""
    near = screen.filled(max(0, box.start - 14), box.start - 1)
    return [row for row in near if row[0] != " " and not re.match(QUEUED, row)][-1:]


def _failed(above: list[str]) -> bool:
    """A square marks an error, or an interruption by a person."""
    entries = [row for row in above if row[0] in "›•■"]
    return bool(entries) and entries[-1].startswith("■") and "interrupted" not in entries[-1]


def launch(wishes: Wishes) -> Launch:
    # A key given with -c replaces the user's own value, so theirs is carried along.
    own = _own_config(wishes.environ)
    roots = _table(own, "sandbox_workspace_write").get("writable_roots", [])
    instructions = f"{own.get('developer_instructions', '')}\n\n{wishes.briefing}".lstrip()
    settings = {
        "tui.terminal_title": "[]",
        # Commands run in a login shell, whose profile may drop postman from PATH.
        "shell_environment_policy.set.PATH": _toml(wishes.environ.get("PATH", os.defpath)),
        "developer_instructions": _toml(instructions),
        # --add-dir would do, but it is fatal together with a read-only sandbox.
        "sandbox_workspace_write.writable_roots": _toml([*roots, *wishes.writable]),
    }
    for event in EVENTS["codex"]:
        command = _toml(wishes.hook(event, "codex"))
        settings[f"hooks.{event}"] = f'[{{hooks=[{{type="command",command={command}}}]}}]'
    if wishes.allowed_mcp is not None:
        servers = set(_table(own, "mcp_servers"))
        settings |= {
            f"mcp_servers.{name}.enabled": "false" for name in sorted(servers - {*wishes.allowed_mcp})
        }
    flags = [word for key, value in settings.items() for word in ("-c", f"{key}={value}")]
    # The shared background server would give every pane the first one's identity.
    return Launch(
        ["codex", *(["resume", wishes.resume] if wishes.resume else []), "--no-daemon", *flags, *wishes.args]
    )


def ailments(environ: Mapping[str, str], args: Sequence[str]) -> Iterator[Ailment]:
    own = _own_config(environ)
    flags = re.findall(
        r"(?:-s[ =]?|--sandbox[ =]|sandbox_mode=)\W?(read-only|workspace|danger)", " ".join(args)
    )
    if [own.get("sandbox_mode"), *flags][-1] == "read-only":
        fix = "set args: [--sandbox, workspace-write]; a pre_tool_call hook can still forbid edits"
        yield Ailment("sandbox", "in Codex's read-only sandbox, mail can be neither popped nor sent", fix)
    if _table(own, "features").get("hooks") is False:
        yield Ailment("hooks", "Codex's hooks are turned off", "codex features enable hooks")


def _own_config(environ: Mapping[str, str]) -> dict[str, Any]:
    folder = Path(environ.get("CODEX_HOME") or home_of(environ) / ".codex")
    try:
        return tomllib.loads((folder / "config.toml").read_text(encoding="utf-8"))
    except (OSError, ValueError):
        return {}  # Codex will say what is wrong with it


def _table(config: dict[str, Any], key: str) -> dict[str, Any]:
    return table if isinstance(table := config.get(key), dict) else {}


def _toml(value: str | list[str]) -> str:
    """JSON is TOML here, except that TOML takes neither surrogate pairs nor a bare DEL."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


# Enter would abandon a request in flight and approve a dialog. Tab queues, and dialogs ignore it.
RUNTIME = Runtime("codex", "@openai/codex", read, launch, ailments, submit="\t", submits_while_busy=True)
