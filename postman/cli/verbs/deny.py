from postman.cli.call import Call
from postman.cli.deciding import DECISION, decide
from postman.cli.verb import verb


@verb("Mail", *DECISION)
def deny(call: Call, id: str, comment: str | None) -> None:
    """Refuse a command that waits for approval."""
    decide(call, id, False, comment)
