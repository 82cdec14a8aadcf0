"""Addressing mail that another host has accepted.

Its kind and thread travel with it and are not worked out again: this host may have seen less of the thread,
or a later state of the slot.
"""

from postman.chart.model import Chart
from postman.errors import Refused
from postman.mail import exits, routes, slots
from postman.mail import message as messages
from postman.mail.draft import Draft
from postman.mail.envelope import Envelope, as_plain_mail, member_in_thread
from postman.store.address import Address, parse
from postman.store.database import Store

REPLIES = ("answer", "progress", "blocked", "question")
# By kind: how `run` begins its subject, and the rules under which it writes that.
FROM_RUN = {
    "request": ("May I run: ", ("blocking", "warn-only")),
    "mail": ("Running without approval: ", ("warn-only", "advisory")),
}


def address(store: Store, chart: Chart, draft: Draft) -> Envelope:
    sender = draft.by.address
    recipient = parse(draft.to[0], sender.team)
    envelope = Envelope(recipient, draft.kind, None, draft.about or None)
    request, slot = messages.find(store, draft.about), slots.find(store, draft.about)
    if request and slot and slot.open and draft.kind in REPLIES:
        if exits.left_for(request) == draft.host and _speaks_for(chart, draft, slot.holder):
            return envelope._replace(recipient=slot.asker, slot=slot)
    elif draft.kind == "reject":
        ours = request and exits.came_from(request) == draft.host
        if not (ours and slot and _speaks_for(chart, draft, slot.asker)):
            raise Refused("unknown_id", f"it has no request {draft.about} from {sender.node}")
        if slot.state != "cancelled":
            return envelope._replace(recipient=slot.holder, slot=slot)
    _check_hosts(store, chart, draft, recipient)
    if not (routes.is_trigger(recipient) or _follows_a_request(store, draft, recipient)):
        routes.check_sender(chart, sender)
        _check_route(chart, draft, recipient)
    if not recipient.member and draft.thread != draft.id and routes.pool_size(chart, recipient) > 1:
        envelope = envelope._replace(recipient=member_in_thread(store, recipient, draft.thread))
    if draft.kind in ("request", "question", "notice"):
        return envelope._replace(kind="notice" if draft.kind == "notice" else "request")
    parent = messages.select(store, "id = ? OR (thread = ? AND thread != id) LIMIT 1", *[draft.thread] * 2)
    plain = envelope._replace(kind="mail", parent=next(iter(parent), None))
    return as_plain_mail(store, sender, plain)


def _shared_slot(store: Store, draft: Draft, id: str | None) -> slots.Slot | None:
    """Only the host at a slot's other end has a say in it."""
    request = messages.find(store, id) if id else None
    return slots.find(store, id) if request and request.host == draft.host else None


def _speaks_for(chart: Chart, draft: Draft, side: Address) -> bool:
    """That host may have renamed its side since the slot was opened."""
    return draft.by.address.same_node(side) or exits.only_host(chart, draft.by.address) == draft.host


def _follows_a_request(store: Store, draft: Draft, recipient: Address) -> bool:
    """Replies between a slot's two sides travel whatever the arrows say, but one to its answer does not."""
    sender, original = draft.by.address, messages.find(store, draft.about)
    if not original or not original.recipient.same_node(sender):
        return False
    slot = _shared_slot(store, draft, original.id) or _shared_slot(store, draft, original.in_reply_to)
    if not slot or (original.kind == "answer" and original.id == slot.latest):
        return False
    return {sender[:2], recipient[:2]} == {slot.asker[:2], slot.holder[:2]}


def _is_from_run(chart: Chart, draft: Draft, recipient: Address) -> bool:
    """Whether `run` could have written this under our own chart. That alone needs no route."""
    sender = draft.by.address
    approver = parse(chart.settings.approver or "human", sender.team)
    if approver.same_node(sender):  # the person approves the approver
        approver = Address(sender.team, "human")
    start, modes = FROM_RUN.get(draft.kind, ("", ()))
    plain = draft.thread == draft.id and not (draft.about or draft.urgent or draft.details)
    names = ("", sender.node, f"{sender.team}:{sender.node}")
    ruled = any(rule.requester in names and rule.mode in modes for rule in chart.settings.approval)
    return recipient == approver and draft.subject.startswith(start) and plain and ruled


def _check_route(chart: Chart, draft: Draft, recipient: Address) -> None:
    if _is_from_run(chart, draft, recipient):
        return
    if routes.resolve(chart, draft.by.address, draft.to, [recipient.team]) != [recipient]:
        raise Refused("unknown_node", "mail between hosts names one recipient")


def _check_hosts(store: Store, chart: Chart, draft: Draft, recipient: Address) -> None:
    sender = draft.by.address
    if draft.host not in exits.hosts(chart):
        raise Refused("wrong_host", f"its chart has no host {draft.host}")
    if (own := exits.only_host(chart, sender)) not in ("", draft.host):
        raise Refused("wrong_host", f"in its chart {sender.node} lives on {own}, not on {draft.host}")
    node = exits.drawn_as(chart, recipient)
    if node and routes.is_agent(recipient) and not exits.is_local(store, chart, node):
        raise Refused("wrong_host", f"in its chart {recipient.node} lives on {exits.host_of(chart, node)}")
