from postman.cli.call import Call, note
from postman.cli.sending import ADDRESSING, given
from postman.cli.verb import verb
from postman.cli.waiting import WAITING, wait_and_print
from postman.office.post import asking


@verb("Mail", *ADDRESSING, *WAITING)
def ask(
    call: Call, to: list[str], any_one: bool, timeout: float | None, full: bool, **options: object
) -> int:
    """Send a request, wait for the answers and print them.

    Repeating an identical request that is still open resumes the wait.
    """
    call.on_failure = {"messages": [], "pending": []}
    office = call.office
    draft = office.draft(to, call.body(), **given(options))
    with asking.waiting(office, any_one) as wait:
        receipt = asking.ask(office, draft, wait)
        for sent in receipt.sent:
            note(f"asked {sent.to}: {sent.id}")
        for warning in receipt.warnings:
            call.warn(warning)
        return wait_and_print(call, wait, timeout, full)
