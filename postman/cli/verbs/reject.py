from postman.cli.call import Call
from postman.cli.sending import ATTACH, KEY, given, post
from postman.cli.verb import BODY, Flag, verb


@verb("Mail", Flag("id", "The request, or its answer.", "ID", required=True), *BODY, ATTACH, KEY)
def reject(call: Call, id: str, **options: object) -> None:
    """Send an answer back with a reason, which reopens the request."""
    office = call.office
    post(
        call,
        lambda: office.deliver(office.draft((), call.body(), reply_to=id, reject=True, **given(options))),
    )
