"""What the tools return. An agent gets the command line's JSON; a caller from outside, its own part of it."""

from collections.abc import Sequence
from typing import Any

from postman.doors.outsiders import reachable
from postman.mail import inbox, routes, slots
from postman.mail import message as messages
from postman.mail.draft import Receipt
from postman.mail.letter import Letter
from postman.office import briefing
from postman.office.health.status import MOST_OPEN
from postman.office.office import Office
from postman.store import tallies
from postman.text import one_line

Json = dict[str, Any]


def is_outside(office: Office) -> bool:
    return bool(office.actor.address.door)


def letter(office: Office, letter: Letter) -> Json:
    if not is_outside(office):
        return letter.to_json()
    shown = letter._replace(details={}).to_json()  # the details and the file are paths on this machine
    return {key: value for key, value in shown.items() if key != "file"}


def receipt(office: Office, receipt: Receipt) -> Json:
    hidden = office.chart_warning if is_outside(office) else None
    return receipt._replace(warnings=[each for each in receipt.warnings if each != hidden]).to_json()


def agents(office: Office) -> Json:
    states = {node.name: node.state for node in office.status().nodes}
    return {
        "agents": [
            {"name": name, "role": node.role, "entry": node.entry, "state": states.get(name, "unknown")}
            for name, node in reachable(office).items()
        ]
    }


def whoami(office: Office) -> Json:
    me = office.actor.address
    routes.check_sender(office.chart, me)
    node = office.chart.node(me.team, me.node)
    contacts = [contact.label(me.team) for contact in routes.contacts(office.chart, me)]
    if is_outside(office):
        intro = (
            f"# You are {me.node}, outside the team\n\nYou may write to {', '.join(contacts) or 'nobody'}."
        )
        text = f"{intro}\n\n{briefing.obligations(office.store, me)}".rstrip() + "\n"
    else:
        text = briefing.briefing(office, me)
    role = node.role if node else ""
    return {"name": me.label(me.team), "team": me.team, "role": role, "contacts": contacts, "briefing": text}


def status(office: Office) -> Json:
    whole = office.status()
    if not is_outside(office):
        return whole.to_json()
    store, me, visible = office.store, office.actor.address, reachable(office)
    tally = tallies.of(store, me)
    own = sorted([*slots.awaited(store, me), *slots.owed(store, me)])[:MOST_OPEN]
    return {
        "daemon": {"running": whole.daemon_running},
        "unread": inbox.unread_count(store, office.chart, me),
        "open_count": tally.awaits + tally.owes,
        "nodes": [{"name": node.name, "state": node.state} for node in whole.nodes if node.name in visible],
        "open": [
            {
                "id": slot.id,
                "from": slot.asker.label(me.team),
                "to": slot.holder.label(me.team),
                "subject": request.subject,
                "stage": slot.stage,
                "announced": request.announced_at is not None,
                "age_s": max(0, int(store.now() - slot.opened_at)),
            }
            for slot in own
            for request in [messages.get(store, slot.id)]
        ],
    }


def progress(office: Office, ids: Sequence[str]) -> str:
    """One line for each open request: its id, which resumes the wait, and the latest news."""
    lines = []
    for slot in filter(None, (slots.find(office.store, id) for id in ids)):
        latest = messages.find(office.store, slot.latest) if slot.latest else None
        news = one_line(latest.subject, 200) if latest else slot.stage
        lines.append(
            f"{slot.id} to {slot.holder.label(slot.asker.team)}: {news if slot.open else slot.state}"
        )
    return "\n".join(lines)
