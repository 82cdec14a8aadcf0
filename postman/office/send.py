"""Sending as the caller: a new draft, a request that is waited for, or a dead letter again.

To a delivery the office adds attachments, the trusted `pre_send` hooks, and warnings for the sender.
"""

from __future__ import annotations

import os

from postman.address import parse
from postman.errors import BadInput, Refused
from postman.mail import envelope, hosts, messages, routes, slots
from postman.mail.deliver import deliver
from postman.mail.draft import (
    Draft,
    Receipt,
    Sent,
    digest,
    forget_key,
    ids_for_key,
    key_is_used,
    other_options,
    sent_with_key,
)
from postman.office import branches
from postman.office.context import OfficeContext
from postman.store import locks, members, outbox
from postman.text import time_limit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    from postman.address import Address
    from postman.chart.model import Chart, Hook
    from postman.mail.inbox import Wait
    from postman.office.context import Path
    from postman.store.database import Store
    from postman.store.members import Member


NO_RECEIPT = ("drop", "cron", "a2a", *hosts.CHAT)  # doors at which nobody reads warnings
ASLEEP = {
    "exited": "has exited",
    "needs_person": "is waiting for a person",
    "limited": "is stopped by a usage limit or an API error",
    "paused": "is paused",
}


def make_draft(
    office: OfficeContext, to: str | Sequence[str], body: str, attach: Sequence[Path] = (), **options: Any
) -> Draft:
    """Return the caller's draft, with its attachments stored."""
    by = office.actor
    if not isinstance(body, str):
        raise BadInput("bad_text", "the body must be a str")
    if options.get("due") is not None:
        options = {**options, "due": time_limit(options["due"])}
    if after := options.pop("after", None):
        options["after"] = [after] if isinstance(after, str) else after
    details: dict[str, Any] = {}
    if attach:
        from postman.mail import attachments

        paths = [attach] if isinstance(attach, str | os.PathLike) else attach
        details["attachments"] = [attachments.attach(office.store, os.fspath(path)) for path in paths]
    details |= branches.origin(office, by.address)
    if hook := os.environ.get("POSTMAN_HOOK"):  # so that what a hook sends sets off no observer hook
        details["hook"] = hook
    return with_full_ids(
        office, Draft(by, body, [to] if isinstance(to, str) else to, details=details, **options)
    )


def with_full_ids(office: OfficeContext, draft: Draft) -> Draft:
    """Complete the ids in a draft, so that its key, its hooks and its dead letter all have them whole."""
    return draft._replace(
        reply_to=draft.reply_to and office.full_id(draft.reply_to),
        thread=draft.thread and office.full_id(draft.thread),
        parent=draft.parent and office.full_id(draft.parent),
        after=sorted({office.full_id(id.strip()) for id in draft.after}) or (),
    )


def send_draft(office: OfficeContext, draft: Draft) -> Receipt:
    """Run the `pre_send` hooks, deliver the draft, and add warnings for the sender."""
    drawn, chart = office.charts
    skipped = _skipped_hooks(drawn, chart, draft.by.address)
    if skipped and draft.by.door in NO_RECEIPT:  # no sender is there to warn, so the reader is told
        warning = "; ".join(filter(None, [draft.details.get("warning"), skipped]))
        draft = draft._replace(details={**draft.details, "warning": warning})
    draft, unfinished = branches.with_dirt(office, draft)
    receipt = deliver(office.store, lambda: office.trusted, draft, _pre_send(office, chart, draft))
    if draft.reply_to:
        office.store.afterwards(lambda: _outdate_earlier_tries(office.store, receipt.ids[0]))
    denial = _denial_warning(office, draft)
    warnings = [
        office.chart_warning,
        skipped,
        *receipt.warnings,
        denial,
        *unfinished,
        branches.go_back(office, draft.by.address) if draft.reply_to else "",
        *_missing_door_warnings(chart, receipt),
        *([] if draft.quiet or denial else _wake_warnings(office, chart, draft, receipt)),
    ]
    return Receipt(receipt.sent, list(filter(None, warnings)))


def _denial_warning(office: OfficeContext, draft: Draft) -> str:
    """Return a warning if this reply has denied a tool call, as its sender may have meant to allow it."""
    if not draft.reply_to or routes.is_agent(draft.by.address) or draft.progress or draft.blocked:
        return ""
    from postman.office import permissions

    if not permissions.denied_by_reply(office.paths, draft.reply_to):
        return ""
    return "a reply denies the call, whatever its words; only `postman approve` allows one"


def unguarded(office: OfficeContext, sender: Address) -> str:
    """A warning if the chart names a `pre_send` hook for this sender that does not run; else empty."""
    return _skipped_hooks(*office.charts, sender)


def _skipped_hooks(drawn: Chart, trusted: Chart, sender: Address) -> str:
    if not (named := {hook.command for hook in _pre_send_hooks(drawn, sender)}):
        return ""
    if _inside_pre_send():
        return "the pre_send hook did not run, because POSTMAN_HOOK is pre_send; outside that hook, unset it"
    if named - {hook.command for hook in _pre_send_hooks(trusted, sender)}:
        return "the chart's pre_send hook did not run, as it is not trusted here; it needs `postman trust`"
    return ""


def _pre_send_hooks(chart: Chart, sender: Address) -> list[Hook]:
    return [hook for hook in chart.hooks_for(sender.team, sender.node) if hook.event == "pre_send"]


def _inside_pre_send() -> bool:
    """True for mail that a `pre_send` hook sends, which would set the hook off again for ever."""
    return os.environ.get("POSTMAN_HOOK") == "pre_send"


def _outdate_earlier_tries(store: Store, reply: str) -> None:
    if not messages.dead_letter_count(store):
        return
    answers = "seq = (SELECT seq FROM messages WHERE id = (SELECT in_reply_to FROM messages WHERE id = ?1))"
    for slot in slots.select(store, f"{answers} AND state = 'answered' AND latest = ?1", reply):
        from postman.mail import dead

        dead.outdate_replies(store, slot, "answered")


def _pre_send(office: OfficeContext, chart: Chart, draft: Draft) -> Callable[[Draft], Draft] | None:
    sender = draft.by.address
    hooks = _pre_send_hooks(chart, sender)
    if not hooks or _inside_pre_send():
        return None
    from postman.office.hooks import pre_send

    def run_hooks(draft: Draft) -> Draft:
        # The hook is told each recipient by name, however the draft puts it.
        envelopes = envelope.address(office.store, chart, draft)
        to = [each.recipient.label(sender.team) for each in envelopes]
        return pre_send(hooks, office.paths, draft._replace(to=to))._replace(to=draft.to)

    return run_hooks


def _missing_door_warnings(chart: Chart, receipt: Receipt) -> list[str]:
    if not chart.outside:
        return []
    doors = {sent.to.partition("/")[0] for sent in receipt.sent} & set(hosts.CHAT) & set(chart.outside)
    return [
        f"no {door} door is set up and trusted, so the mail is stored and cannot leave"
        for door in sorted(doors - set(chart.settings.doors))
    ]


def _wake_warnings(office: OfficeContext, chart: Chart, draft: Draft, receipt: Receipt) -> list[str]:
    recipients = [parse(sent.to, draft.by.address.team) for sent in receipt.sent]
    agents = [recipient for recipient in recipients if routes.is_agent(recipient)]
    if agents and not locks.daemon_running(office.store.folder):
        return ["the daemon is not running, so the mail is stored and nobody is woken; run `postman start`"]
    if agents and (pid := locks.daemon_stuck(office.store.folder)):
        from postman.problems import Problem

        return [f"the mail is stored, but {Problem.of('daemon_stuck', pid=pid).message}"]
    reasons = {agent.label(draft.by.address.team): _why_asleep(office, chart, agent) for agent in agents}
    return [f"{name} {reason}; the mail is stored and waits" for name, reason in reasons.items() if reason]


def _why_asleep(office: OfficeContext, chart: Chart, agent: Address) -> str:
    node = chart.node(agent.team, agent.node)
    if not hosts.is_local(office.store, chart, node):
        host = hosts.host_of(chart, node)
        reached = office.store.value("SELECT state FROM hosts WHERE name = ?", host) == "up"
        return "" if reached else f"is on {host}, which is out of reach"
    if not node or node.profile.a2a_url:
        return ""
    reasons = [
        f"cannot be woken: {member.detail}"
        if member.state == "unknown" and member.detail and node.profile.wake != "off"
        else _stopped(office.store, member)
        for member in members.of_node(office.store, agent)
        if agent.includes(member.address) and member.state != "no_pane"
    ]
    return next(iter(reasons), "has no pane") if all(reasons) else ""


def _stopped(store: Store, member: Member) -> str:
    period = members.present(store, member.address)
    if not (period and period.cause and period.state == member.state):
        return ASLEEP.get(member.state, "")
    from postman.office import causes

    state = ASLEEP["needs_person"] if member.state == "needs_person" else "has stopped"
    return f"{state} ({causes.in_words(period.cause, period.until, store.now())})"


def ask(office: OfficeContext, draft: Draft, wait: Wait) -> Receipt:
    """Send a request, and add it to the wait."""
    receipt = request(office, draft, wait.any_one)
    wait.add(receipt.ids)
    return receipt


def request(office: OfficeContext, draft: Draft, any_one: bool = False) -> Receipt:
    """Send the request, unless an identical one is unfinished: then that one's receipt is returned."""
    draft = draft._replace(reply_required=True)
    _check_it_can_arrive(office.store, draft)
    if not draft.key:
        draft = draft._replace(key=f"ask:{draft.thread}:{digest(draft)}")
        with office.store.transaction():
            if _finished(office.store, ids_for_key(office.store, draft), any_one):
                forget_key(office.store, draft)
            elif changed := other_options(office.store, draft):
                warning = f"this was asked before with another {changed}, and stands as it was"
                return Receipt(sent_with_key(office.store, draft), [warning])
    return send_draft(office, draft)


def _check_it_can_arrive(store: Store, draft: Draft) -> None:
    """Refuse an agent's `ask` that is held for its own answer, which it cannot give while it waits."""
    asker = draft.by.address
    for id in draft.after if routes.is_agent(asker) else ():
        if (slot := slots.find(store, id)) and slot.open and slot.holder == asker:
            raise BadInput(
                "waits_for_itself",
                f"{id} is yours to answer, so this would never arrive while you wait; "
                "answer it first, or use `send --reply-required --after`",
            )


def _finished(store: Store, ids: list[str], any_one: bool) -> bool:
    """True if every answer has been read, and no more are wanted."""
    found = [slot for id in ids if (slot := slots.find(store, id))]
    answers = [messages.find(store, slot.latest) for slot in found if slot.state == "answered"]
    if any(answer and answer.waiting for answer in answers):
        return False
    return bool(any_one and answers) or not any(slot.open for slot in found)


def retry_dead_letter(office: OfficeContext, id: str, to: Sequence[str] = ()) -> Receipt:
    """Send a dead letter again. If it is refused again, it stays one dead letter with the same id."""
    from postman.mail import dead

    letter = dead.get(office.store, office.full_id(id))
    id, draft = letter.id, letter.draft
    sender, caller = draft.by.address, office.known_caller
    if (sender.node, draft.by.door) == ("unknown", "drop"):
        raise BadInput("bad_drop_file", f"{id} is a drop file that cannot be read; mend it and drop it again")
    if caller and caller.node != "human" and not caller.same_node(sender):
        raise Refused(
            "not_your_slot", f"{id} is {sender.label(caller.team)}'s; only its sender or human may retry it"
        )
    details = dict(draft.details)
    queued = details.pop("parcel", None)  # it was accepted once and could not leave, so it only queues again
    draft = draft._replace(details=details)
    if queued and not to:
        door, destination, message, *payload = queued
        if not message or messages.find(office.store, message):
            with office.store.transaction():
                outbox.put(office.store, door, destination, message, *payload)
                dead.drop(office.store, office.anyone, id, "retried")
            return Receipt([Sent(message or id, ",".join(draft.to))])
    if to:
        # A chat message's id is that of its thread there, and only one recipient's copy can have it.
        one = len(to) == 1 and not set(to[0]) & set(",@") and not draft.host
        draft = draft._replace(to=to, id=draft.id if one else "")
        draft = draft._replace(reply_to="", progress=False, blocked=False, reject=False)
    begun = draft.id and not draft.host and messages.find(office.store, draft.id)
    # A later message began the thread, and not an earlier retry of this one.
    if begun and not key_is_used(office.store, draft):
        draft = draft._replace(id="", thread=draft.id)
    # Its own id as the key: a crash between the two commits cannot send it twice.
    draft = draft._replace(by=draft.by._replace(pane=office.anyone.pane), key=draft.key or id, dead_letter=id)
    receipt = send_draft(office, draft)
    dead.drop(office.store, office.anyone, id, "retried")
    return receipt
