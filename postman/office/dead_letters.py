"""Sending a dead letter again."""

from collections.abc import Sequence

from postman.errors import Refused
from postman.mail import dead
from postman.mail.draft import Receipt
from postman.office.office import Office


def retry(office: Office, id: str, to: Sequence[str] = ()) -> Receipt:
    """A letter that is refused again stays one dead letter, under the same id."""
    draft = dead.get(office.store, id).draft
    sender, caller = draft.by.address, office.known_caller
    if caller and caller.node != "human" and caller[:2] != sender[:2]:
        raise Refused(
            "not_your_slot", f"{id} is {sender.label(caller.team)}'s; only its sender or human may retry it"
        )
    if to:
        draft = draft._replace(to=to, reply_to="", progress=False, reject=False, id="")
    # Its own id as the key: a crash between the two commits cannot send it twice.
    draft = draft._replace(by=draft.by._replace(pane=office.anyone.pane), key=draft.key or id, dead_letter=id)
    receipt = office.deliver(draft)
    dead.drop(office.store, office.anyone, id, "retried")
    return receipt
