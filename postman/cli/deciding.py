"""What `approve` and `deny` share."""

from postman.cli.call import Call
from postman.cli.verb import Flag
from postman.office.runs import approval

DECISION = (
    Flag("id", "The request to run a command.", "ID", required=True),
    Flag("--message", "A comment for the one who asked.", "TEXT", short="-m", to="comment"),
)


def decide(call: Call, id: str, approved: bool, comment: str | None) -> None:
    receipt = approval.decide(call.office, id, approved, comment or "")
    _, command = approval.asked(call.office.store, id)
    word = "approved" if approved else "denied"
    call.result(
        receipt.to_json() | {"decision": word, "command": command},
        f"{word} for {receipt.sent[0].to}: {command}",
    )
