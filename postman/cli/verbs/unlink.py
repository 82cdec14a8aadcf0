from postman.cli.call import Call
from postman.cli.changes import ENDS, announce
from postman.cli.verb import verb


@verb("Running", *ENDS)
def unlink(call: Call, a: str, b: str) -> None:
    """Remove the routes between two nodes from postman.md."""
    from postman.office.agents import lifecycle

    change = lifecycle.unlink(call.office, a, b)
    announce(call, change, f"unlinked {a} and {b}", f"no route is drawn between {a} and {b}")
