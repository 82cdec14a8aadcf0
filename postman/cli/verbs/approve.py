from postman.cli.call import Call
from postman.cli.deciding import DECISION, decide
from postman.cli.verb import verb


@verb("Mail", *DECISION)
def approve(call: Call, id: str, comment: str | None) -> None:
    """Let a command that waits for approval run, once."""
    decide(call, id, True, comment)
