from postman.cli.call import Call
from postman.cli.verb import Flag, verb
from postman.mail import withdraw


@verb("Mail", Flag("id", "The message.", "ID", required=True))
def unread(call: Call, id: str) -> None:
    """Put a message back in its inbox, or a request back in its pool."""
    message = withdraw.unread(call.office.store, call.office.actor, id)
    call.result({"unread": [message.id]}, f"{message.id} is unread again, for {message.recipient.node}")
