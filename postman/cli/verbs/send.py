from __future__ import annotations

from postman.cli.call import Call
from postman.cli.sending import ADDRESSING, REPLY_REQUIRED, given, post
from postman.cli.verb import verb


@verb("Mail", *ADDRESSING, REPLY_REQUIRED)
def send(call: Call, to: list[str], **options: object) -> None:
    """Send mail along a route of the chart."""
    post(call, lambda: call.office.send(to, call.body(), **given(options)))
