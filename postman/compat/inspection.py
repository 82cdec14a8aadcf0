"""Looking at one request or one message, without reading the inbox."""

from __future__ import annotations

import os

from postman.cli.call import Call, on_terminal, write, write_json
from postman.cli.verb import Flag
from postman.compat import shapes
from postman.compat.flags import verb
from postman.compat.pop import page_name, write_page
from postman.errors import BadInput
from postman.mail import message as messages
from postman.mail import slots
from postman.mail.letter import letter
from postman.office.upstream.footer import CONTEXT
from postman.text import one_line, visible

TYPE_CHECKING = False
if TYPE_CHECKING:
    from postman.mail.message import Message
    from postman.office.office import Office

ID = Flag("--id", "A message's id, or an input request's.", "ID", required=True)


@verb(ID)
def inspect_input(call: Call, id: str) -> None:
    """Show an input request while it is open: once for its holder, and once for its asker."""
    office = call.office
    request = shapes.find(office.store, id)
    slot = slots.find(office.store, request.id) if request else None
    sides = [(slot.holder, "inbound"), (slot.asker, "outbound")] if slot and slot.open else []
    matches = [
        {
            "context_id": CONTEXT,
            "session_name": party.team,
            "node": party.label(party.team),
            "matched_by": "input_request_id" if id.startswith("ireq_") else "message_id",
            "input_request": shapes.input_request(office.store, slot, direction),
        }
        for party, direction in sides
        if slot
    ]
    write_json(_heading(office, id, len(matches)) | {"matches": matches})


@verb(ID, Flag("--path", "Print only its file's path."), Flag("--body", "Print only the sender's text."))
def inspect_message(call: Call, id: str, path: bool, body: bool) -> None:
    """Show a stored message, without marking it read."""
    if path and body:
        raise BadInput("bad_flags", "give --path or --body, not both")
    office = call.office
    if not (message := shapes.find(office.store, id)):
        if path or body:  # a script would take the JSON for the path or the text
            raise BadInput("unknown_id", f"not_found: no message has the id {one_line(id, 100)}")
        write_json(_heading(office, id, 0))
    elif body:
        text = messages.body(office.store, message)
        write(visible(text) if on_terminal() else text)
    elif path:
        write(_page(office, message) + "\n")
    else:
        state = "unread" if message.waiting else "read"
        where = {"storage_state": state, "node": message.recipient.node}
        found = shapes.described(office.store, message, _page(office, message)) | where
        write_json(_heading(office, id, 1) | {"message": found})


def _heading(office: Office, id: str, count: int) -> dict[str, object]:
    status = "found" if count else "not_found"
    return {
        "status": status,
        "id": id,
        "match_count": count,
        "context_id": CONTEXT,
        "session_name": office.team,
    }


def _page(office: Office, message: Message) -> str:
    """The page that `pop` wrote may hold a briefing that its reader has yet to see, so it is left alone."""
    path = office.store.folder.join(page_name(message))
    return path if os.path.isfile(path) else write_page(office, message, letter(office.store, message))
