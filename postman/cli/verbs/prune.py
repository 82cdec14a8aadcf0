from postman.cli.call import Call
from postman.cli.verb import Flag, verb
from postman.clock import seconds
from postman.mail.prune import prune as remove_history
from postman.office.runs import evidence
from postman.store import search
from postman.text import counted


@verb("Upkeep", Flag("--before", "Only threads older than this.", "DURATION", required=True, read=seconds))
def prune(call: Call, before: float) -> None:
    """Delete old, finished threads. Unread mail and open requests always stay."""
    office = call.office
    cut = office.store.now() - before
    removed = remove_history(office.store, office.anyone, cut)
    evidence.prune(office.store, cut)
    search.scrub(office.store)
    call.result({"pruned": removed}, f"removed {counted(removed, 'message')}")
