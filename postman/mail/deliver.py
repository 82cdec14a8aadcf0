"""The one way into an inbox, whichever door the mail came through."""

from __future__ import annotations

from postman.errors import Refused
from postman.mail import copies, envelope, exits, keys, routes, slots
from postman.mail import message as messages
from postman.mail.draft import Draft, Receipt, Sent, checked
from postman.store import journal, outbox
from postman.store.address import new_id, postman_itself

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from postman.chart.model import Chart
    from postman.store.address import Address
    from postman.store.database import Store


def deliver(
    store: Store,
    chart: Chart | Callable[[], Chart],
    draft: Draft,
    pre_send: Callable[[Draft], Draft] | None = None,
) -> Receipt:
    """Check the chart, store, open or fill a slot and journal, in one transaction.

    Outside a transaction, pass a function for `chart`: a node may be renamed while we wait for the lock.
    """
    draft, warnings = checked(draft)
    if draft.key and (earlier := keys.earlier(store, draft)):
        return earlier
    try:
        final = checked(pre_send(draft))[0] if pre_send else draft
        with store.transaction():
            if draft.key and (earlier := keys.earlier(store, draft)):
                return earlier
            chart = chart() if callable(chart) else chart
            envelopes = envelope.address(store, chart, final)
            _enforce_terms(store, chart, final, envelopes)
            sent = [_post(store, chart, final, each) for each in envelopes]
            receipt = Receipt(sent, warnings + [each.warning for each in envelopes if each.warning])
            if draft.key:
                keys.keep(store, draft, receipt)
    except Refused as refusal:
        from postman.mail import dead

        raise dead.keep_refused(store, draft, refusal) from None
    return receipt


def tell(
    store: Store, chart: Chart, recipient: Address, body: str, about: str = "", urgent: bool = False
) -> Receipt:
    """A notice from postman itself, in the thread of the message that it is `about`."""
    by = postman_itself(recipient.team)
    return deliver(
        store, chart, Draft(by, body, [recipient.label(recipient.team)], about=about, urgent=urgent)
    )


def _enforce_terms(store: Store, chart: Chart, draft: Draft, envelopes: list[envelope.Envelope]) -> None:
    if draft.host:  # the sender's own host has held it to them
        return
    sender = draft.by.address
    exits.check_sender(store, chart, sender, envelopes[0])
    if not (node := chart.node(sender.team, sender.node)):
        return
    profile = node.profile
    if profile.reply_requires or (profile.max_open_requests, profile.max_sends_per_hour) != (None, None):
        from postman.mail import terms

        terms.enforce(store, profile, draft, envelopes)


def _post(store: Store, chart: Chart, draft: Draft, to: envelope.Envelope) -> Sent:
    id = draft.id or new_id("m")
    way_out = exits.door_for(chart, to.recipient) if draft.host else exits.exit_for(store, chart, to)
    door, destination = way_out or ("", "")
    thread = to.parent.thread if to.parent else id
    message = messages.Message(
        seq=0,
        id=id,
        kind=to.kind,
        thread=draft.thread if draft.host else thread,
        in_reply_to=to.in_reply_to,
        sender=draft.by.address,
        recipient=to.recipient,
        subject=draft.subject,
        sent_at=store.now(),
        urgent=draft.urgent,
        quiet=draft.quiet,
        door=draft.by.door,
        host=destination if door == exits.RELAY else draft.host,
        details=dict(draft.details),
        state="away" if way_out else "read" if routes.is_trigger(to.recipient) else "unread",
    )
    message = messages.insert(store, message, draft.body)
    store.afterwards(lambda: copies.write(store, message, draft.body))
    journal.record(store, draft.by, "sent", id, to.recipient.node, kind=to.kind)
    if message.reply_required:
        slots.open_for(store, message, chart.settings.due if draft.due is None else draft.due)
    if to.slot:
        slots.settle(store, draft.by, to.slot, message)
    if way_out:
        outbox.put(store, door, destination, id)
    return Sent(id, message.labels[1])
