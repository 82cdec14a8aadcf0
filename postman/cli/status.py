"""`postman status` and `whoami`. `status --json` is on the quick path; the screen is drawn in render.py."""

from __future__ import annotations

from postman.cli.call import NEEDS_ATTENTION, Call, write, write_json
from postman.cli.verb import Flag, verb
from postman.mail import routes
from postman.status.current import survey_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from postman.status.current import Status


@verb(
    "Seeing",
    Flag("name", "Only this node, a pool's member such as worker#2, or a team.", "[NODE]"),
    Flag("--oneline", "One short line, for tmux's status bar."),
    Flag("--check", "Exit 5 if something needs a person."),
    Flag("--all", "Every team, and every open request.", to="everything"),
)
def status(call: Call, name: str | None, oneline: bool, check: bool, everything: bool) -> int:
    """Show who owes what to whom, and what needs you."""
    office = call.office
    found = office.status(everything=everything) if name is None else survey_of(office, name, everything)
    if call.json:
        write_json(found.to_json())
    elif oneline:
        write(_one_line_summary(found) + "\n")
    else:
        from postman.cli.render import show_status

        show_status(found, name or "")
    return NEEDS_ATTENTION if check and found.problems else 0


def _one_line_summary(found: Status) -> str:
    """Return the line for tmux's status bar.

    It holds no name and no subject, so nothing in it can be read as a tmux format.
    """
    working = sum(node.state == "working" for node in found.nodes)
    unread = sum(node.unread for node in found.nodes)
    parts = [
        f"{found.open_count} open",
        f"{unread} unread" if unread else "",
        f"{working} working" if working else "",
    ]
    kinds = list(dict.fromkeys(problem.kind.replace("_", " ").replace("#", "") for problem in found.problems))
    if not found.daemon_running and "daemon down" not in kinds:
        parts.append("no daemon")
    if kinds:
        parts.append("! " + ", ".join(kinds[:2]) + (f" +{len(kinds) - 2}" if kinds[2:] else ""))
    return " · ".join(filter(None, parts))


@verb("Seeing")
def whoami(call: Call) -> None:
    """Print your briefing: contract, contacts, and what you owe and await."""
    from postman.office.read import briefing

    office = call.office
    me = office.actor.address
    routes.check_sender(office.chart, me)
    node, text = office.chart.node(me.team, me.node), briefing(office, me)
    data = {
        "name": me.label(me.team),
        "team": me.team,
        "role": node.role if node else "",
        "contacts": [contact.label(me.team) for contact in routes.contacts(office.chart, me)],
        "briefing": text,
    }
    call.result(data, text.rstrip())
