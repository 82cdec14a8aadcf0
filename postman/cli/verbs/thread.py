from postman.cli.call import Call, write, write_json
from postman.cli.conversation import content, heading
from postman.cli.letters import FULL
from postman.cli.screen import show
from postman.cli.verb import Flag, verb
from postman.mail import message as messages
from postman.mail.letter import with_state


@verb(
    "Seeing",
    Flag("id", "Any message in the thread.", "ID", required=True),
    FULL,
)
def thread(call: Call, id: str, full: bool) -> None:
    """Print a conversation, oldest first, without marking it read."""
    store = call.office.store
    found = messages.thread(store, messages.in_thread(store, id).thread)
    if call.json:
        write_json({"messages": [with_state(store, each) for each in found]})
        return
    for index, message in enumerate(found):
        if index:
            write("\n")
        show(heading(store, message, call.office.team))
        write(content(store, message, full) + "\n")
