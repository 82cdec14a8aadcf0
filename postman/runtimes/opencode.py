"""opencode."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from postman.errors import BadInput
from postman.runtimes.runtime import PERMITTED, Ailment, Launch, Runtime, Wishes
from postman.runtimes.screen import Reading, Screen, at_composer, found

MENU = r"\S {4,}esc( {3}|$)"  # the title row of a picker
DIALOG = r"Allow once|enter (confirm|submit)"


def read(screen: Screen) -> Reading:
    box = _composer(screen)
    if not box:
        asking = found(DIALOG, screen.filled()[-4:]) or found(MENU, screen.rows)
        return Reading("dialog" if asking else "not-ready")
    margin = screen.row(box.start).index("┃") + 3
    footer = screen.filled(box.stop + 3)
    if screen.row(box.stop + 1)[margin:].startswith("Shell"):
        return Reading("not-ready")
    edge = _edge(screen, box)
    rows = [row[:edge].rstrip() for row in screen.rows]
    text = " ".join(rows[y][margin:].strip() for y in box).strip()
    empty = len(box) == 1 and screen.cursor_x == margin and (not text or text.startswith("Ask anything"))
    return at_composer(
        None if empty else text,
        working=found(r"esc (again to )?interrupt", footer),
        failed=_failed(screen, rows, box),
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


def _edge(screen: Screen, box: range) -> int | None:
    """Where the composer's foot ends. A wide pane has a sidebar beyond that, on the same rows."""
    foot = re.search("╹▀+", screen.row(box.stop + 2))
    return foot.end() if foot else None


def _failed(screen: Screen, rows: list[str], box: range) -> bool:
    """The last turn's closing line has no duration, and the block above it has a bar of another colour."""
    above = [y for y in range(box.start - 1) if rows[y]]
    if len(above) < 2 or not re.match(r" +▣ (?!.*(interrupted|\ds|\dms)( {3}|$))", rows[above[-1]]):
        return False
    bars = [[c.colour for c in screen.cells(y) if c.char == "┃"][:1] for y in (above[-2], box.start)]
    return bool(bars[0]) and bars[0] != bars[1]


def launch(wishes: Wishes) -> Launch:
    """Our plugin edits the config once it is loaded: a merged file would clobber the user's own rules."""
    briefing_file = wishes.folder / "briefing.md"
    options = {
        "postman": list(wishes.postman),
        "permitted": PERMITTED,
        "allowedMcp": wishes.allowed_mcp,
        "briefing": str(briefing_file),
        "resume": wishes.resume,
        "turnHooks": list(wishes.turn_hooks),
    }
    try:
        config = json.loads(wishes.environ.get("OPENCODE_CONFIG_CONTENT") or "{}")
        config["plugin"] = [*config.get("plugin", []), [Path(__file__).with_suffix(".js").as_uri(), options]]
    except (ValueError, TypeError, AttributeError):
        raise BadInput(
            "bad_environment", "OPENCODE_CONFIG_CONTENT is not a JSON object; mend or unset it"
        ) from None
    return Launch(
        ["opencode", *(["--session", wishes.resume] if wishes.resume else []), *wishes.args],
        {"OPENCODE_DISABLE_TERMINAL_TITLE": "1", "OPENCODE_CONFIG_CONTENT": json.dumps(config)},
        {briefing_file: wishes.briefing},
    )


def ailments(environ: Mapping[str, str], args: Sequence[str]) -> Iterator[Ailment]:
    if "--pure" in args:
        yield Ailment(
            "hooks", "--pure keeps opencode from loading postman's plugin", "remove --pure from args"
        )


RUNTIME = Runtime("opencode", "opencode-ai", read, launch, ailments)
