"""Dead letters: mail that was refused, or could not leave."""

from postman.cli.call import Call, write_json
from postman.cli.sending import post, somebody
from postman.cli.verb import Flag, verb
from postman.clock import span
from postman.mail import dead
from postman.office.post import dead_letters
from postman.text import one_line

ID = Flag("id", "The dead letter.", "ID", required=True)


@verb("Mail")
def dead_list(call: Call) -> None:
    """List the dead letters, each with its reason."""
    store = call.office.store
    letters = dead.select(store)
    if call.json:
        write_json({"dead_letters": [letter.to_json() for letter in letters]})
        return
    lines = []
    for letter in letters:
        fields = letter.to_json()
        to = fields["to"] or (f"reply to {letter.draft.reply_to}" if letter.draft.reply_to else "nobody")
        lines += [
            f"{letter.id}  {fields['from']} -> {one_line(to, 40)}  {span(store.now() - letter.at)} ago",
            f"  text: {one_line(letter.draft.body, 70)}",
            f"  why:  {letter.reason}",
        ]
    advice = "\n`postman show` prints one; `postman dead retry` sends it; `postman dead drop` deletes it."
    call.result({}, "\n".join([*lines, advice]) if lines else "no dead letters")


@verb("Mail", ID, Flag("--to", "Send it to these nodes instead.", "NAMES", many=True, read=somebody))
def dead_retry(call: Call, id: str, to: list[str]) -> None:
    """Send a dead letter again, from its own sender and through the same check."""
    post(call, lambda: dead_letters.retry(call.office, id, to))


@verb("Mail", ID)
def dead_drop(call: Call, id: str) -> None:
    """Delete a dead letter."""
    dead.drop(call.office.store, call.office.anyone, id)
    call.result({"dropped": [id]}, f"dropped {id}")
