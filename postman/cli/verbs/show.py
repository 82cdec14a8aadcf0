from __future__ import annotations

from postman.cli.call import Call, write_json
from postman.cli.letters import FULL, print_letters
from postman.cli.verb import Flag, verb
from postman.mail import message as messages
from postman.mail.letter import letter, with_state


@verb(
    "Mail",
    Flag("id", "A message or a dead letter.", "ID", required=True),
    FULL,
)
def show(call: Call, id: str, full: bool) -> None:
    """Print a message again, without marking it read."""
    store = call.office.store
    if id.startswith("d") and not messages.find(store, id):
        _show_dead_letter(call, id)
        return
    message = messages.get(store, id)
    if call.json:
        write_json(with_state(store, message))
    else:
        print_letters(call, [letter(store, message)], full)


def _show_dead_letter(call: Call, id: str) -> None:
    from postman.mail import dead
    from postman.mail.front_matter import document

    fields = dead.get(call.office.store, id).to_json()
    call.result(fields, document(fields | {"body": None}, fields["body"]))
