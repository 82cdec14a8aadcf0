from postman.cli.call import Call
from postman.cli.verb import Flag, verb
from postman.cli.waiting import WAITING, wait_and_print
from postman.office.post import asking


@verb("Mail", Flag("ids", "Your requests.", "ID...", many=True, required=True), *WAITING)
def wait(call: Call, ids: list[str], any_one: bool, timeout: float | None, full: bool) -> int:
    """Wait for the answers to requests that you have sent."""
    call.on_failure = {"messages": [], "pending": []}
    with asking.waiting(call.office, any_one) as waiting:
        waiting.add(ids)
        return wait_and_print(call, waiting, timeout, full)
