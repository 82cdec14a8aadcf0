"""Sending a request and waiting for its answer in one step."""

from __future__ import annotations

from postman.mail import keys, slots
from postman.mail import message as messages
from postman.mail.answers import Wait

TYPE_CHECKING = False
if TYPE_CHECKING:
    from postman.mail.draft import Draft, Receipt
    from postman.office.office import Office
    from postman.store.database import Store


def ask(office: Office, draft: Draft, wait: Wait) -> Receipt:
    receipt = request(office, draft)
    wait.add(receipt.ids)
    return receipt


def request(office: Office, draft: Draft) -> Receipt:
    """Send the request, unless an identical one is unfinished: then that one's receipt is returned."""
    draft = draft._replace(reply_required=True)
    if not draft.key:
        draft = draft._replace(key=f"ask:{draft.by.address.member}:{draft.thread}:{keys.digest(draft)}")
        with office.store.transaction():
            if _finished(office.store, keys.ids(office.store, draft)):
                keys.forget(office.store, draft)
    return office.deliver(draft)


def waiting(office: Office, any_one: bool = False) -> Wait:
    return Wait(office.store, office.actor.address, any_one)


def _finished(store: Store, ids: list[str]) -> bool:
    """Every request is closed, and every answer has been read."""
    found = [slot for id in ids if (slot := slots.find(store, id))]
    answers = [
        messages.find(store, slot.latest) for slot in found if slot.state == "answered" and slot.latest
    ]
    unread = any(answer and answer.state in ("unread", "claimed") for answer in answers)
    return not (unread or any(slot.open for slot in found))
