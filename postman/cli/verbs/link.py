from postman.cli.call import Call
from postman.cli.changes import ENDS, announce
from postman.cli.verb import Flag, verb


@verb("Running", *ENDS, Flag("--one-way", "Only from A to B."))
def link(call: Call, a: str, b: str, one_way: bool) -> None:
    """Draw a route between two nodes in postman.md."""
    from postman.office.agents import lifecycle

    route = f"{a} {'-->' if one_way else '---'} {b}"
    change = lifecycle.link(call.office, a, b, one_way)
    announce(call, change, f"linked {route}", f"{route} is drawn already")
