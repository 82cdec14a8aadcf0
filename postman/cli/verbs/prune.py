from postman.cli.call import Call
from postman.cli.verb import Flag, verb
from postman.clock import seconds
from postman.mail.prune import prune as remove_history
from postman.text import counted


@verb("Upkeep", Flag("--before", "Only threads older than this.", "DURATION", required=True, read=seconds))
def prune(call: Call, before: float) -> None:
    """Delete old, finished threads. Unread mail and open requests always stay."""
    office = call.office
    removed = remove_history(office.store, office.anyone, office.store.now() - before)
    call.result({"pruned": removed}, f"removed {counted(removed, 'message')}")
