from itertools import islice

from postman.cli.call import Call, write_json
from postman.cli.screen import show, table, text
from postman.cli.verb import Flag, verb
from postman.clock import span
from postman.mail import inbox as inboxes
from postman.mail import message as messages
from postman.mail.letter import with_state
from postman.office.post.reading import Visit

MOST = 50


@verb("Mail", Flag("--all", "Every message, read or not.", to="everything"))
def inbox(call: Call, everything: bool) -> None:
    """List your unread mail, without marking it read."""
    office = call.office
    store, reader = office.store, Visit(office).reader
    if everything:
        found = messages.sent_to(store, reader)
    else:
        found = list(islice(inboxes.waiting(store, office.chart, reader), None if call.json else MOST))
    if call.json:
        write_json({"messages": [with_state(store, each) for each in found]})
        return
    rows = table("id", "from", "age", "kind", "state", "subject")
    for each in found:
        kind = f"urgent {each.kind}" if each.urgent else each.kind
        age = span(store.now() - each.sent_at)
        rows.add_row(*map(text, (each.id, each.labels[0], age, kind, each.state, each.subject)))
    more = 0 if everything or len(found) < MOST else inboxes.unread_count(store, office.chart, reader) - MOST
    show(
        rows if found else "no mail" if everything else "no unread mail",
        *([f"and {more} more"] if more > 0 else []),
    )
