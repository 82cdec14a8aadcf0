"""Gemini CLI."""

from __future__ import annotations

import json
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
from postman.runtimes.wire import EVENTS

DIALOG = r"^ *│ +● +\d+\. "
BORDER = "[▄▀─]{8,}|"  # which one depends on the colours that the terminal has
WORKING = r"\(esc to c|Retrying in|Executing Hook|^ [⠁-⣿] "
PLACEHOLDER = "  Type your message or @path/to/file"

EXTENSION = Path(".gemini/extensions/postman")
SHARED = (".gemini/*", ".gemini/extensions/*", ".agents", ".env")
# Linked even before they exist, so that a first login is kept in the user's own home.
FIRST_RUN = ("settings.json", "oauth_creds.json", "google_accounts.json", "trustedFolders.json")
# Allowing redirection would let `postman show ID > FILE` overwrite any file unasked.
NO_REDIRECTION = "\nGive a body with -m or --file: a here-document makes Gemini CLI wait for a person.\n"
POLICY = """\
[[rule]]
toolName = "run_shell_command"
commandPrefix = {prefixes}
decision = "allow"
priority = 100
"""


def read(screen: Screen) -> Reading:
    box = screen.between(BORDER, BORDER)
    if not box or screen.cursor_x < 3 or not screen.row(box.start).startswith((" >", " *")):  # * is YOLO mode
        return Reading("dialog" if found(DIALOG, screen.filled()[-14:]) else "not-ready")
    above = screen.filled(0, box.start - 1)
    empty = len(box) == 1 and screen.cursor_x == 3 and screen.row(box.start)[3:] == PLACEHOLDER
    return at_composer(
        None if empty else screen.text(box, 3),
        working=found(WORKING, above[-4:]),
        failed=_failed(above),
    )


def _failed(above: list[str]) -> bool:
    entries = [row for row in above if row.startswith(("✕", "✦", " >", "╭"))]
    return bool(entries) and entries[-1].startswith("✕ [API Error")


def launch(wishes: Wishes) -> Launch:
    """Gemini has no flag for hooks or instructions, but it loads both from an extension in its home.

    So the member gets a home of links to the user's own, with one extension more.
    """
    own = _own_home(wishes.environ)
    home, policy = wishes.folder / "home", wishes.folder / "policy.toml"
    extension = home / EXTENSION
    events = [e for e in EVENTS["gemini"] if e != "AfterModel" or "transform_llm_output" in wishes.turn_hooks]
    hooks = {
        event: [
            {
                "hooks": [
                    {
                        "type": "command",
                        "name": "postman",
                        "command": wishes.hook(event, "gemini"),
                        "timeout": HOOK_SECONDS * 1000,
                    }
                ]
            }
        ]
        for event in events
    }
    files = {
        extension / "gemini-extension.json": json.dumps({"name": "postman", "version": "1.0.0"}),
        extension / "GEMINI.md": wishes.briefing + NO_REDIRECTION,
        extension / "hooks/hooks.json": json.dumps({"hooks": hooks}, indent=2),
        policy: POLICY.format(prefixes=json.dumps(PERMITTED)),
    }
    # --policy replaces the user's own policies unless they are named too.
    argv = ["gemini", f"--policy={own / '.gemini/policies'}", f"--policy={policy}"]
    if wishes.allowed_mcp is not None:  # an empty list would allow them all
        argv += [f"--allowed-mcp-server-names={name}" for name in wishes.allowed_mcp or ["postman"]]
    if wishes.resume:
        argv += ["--resume", wishes.resume]
    return Launch([*argv, *wishes.args], {"GEMINI_CLI_HOME": str(home)}, files, _links(own, home))


def ailments(environ: Mapping[str, str], args: Sequence[str]) -> Iterator[Ailment]:
    own = _own_home(environ) / ".gemini/settings.json"
    if setting(own, "hooksConfig", "enabled") is False:
        yield Ailment("hooks", "Gemini CLI's hooks are turned off", f"remove hooksConfig.enabled from {own}")
    if "--no-sandbox" not in args and ({"-s", "--sandbox"} & set(args) or setting(own, "tools", "sandbox")):
        yield Ailment(
            "sandbox", "postman cannot reach into Gemini CLI's container", "set args: [--no-sandbox]"
        )


def _own_home(environ: Mapping[str, str]) -> Path:
    """Never a member's home, which is what a command run from within Gemini inherits."""
    named = Path(environ.get("GEMINI_CLI_HOME") or home_of(environ))
    settings = named / ".gemini/settings.json"
    return settings.readlink().parents[1] if (named / EXTENSION).is_dir() and settings.is_symlink() else named


def _links(own: Path, home: Path) -> dict[Path, Path]:
    present = [path.relative_to(own) for pattern in SHARED for path in own.glob(pattern)]
    names = {*present, *(Path(".gemini", name) for name in FIRST_RUN)}
    return {home / name: own / name for name in names - {EXTENSION.parent, EXTENSION}}


RUNTIME = Runtime("gemini", "@google/gemini-cli", read, launch, ailments, resumes_late=True, flicker=1.5)
