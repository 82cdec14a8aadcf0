from __future__ import annotations

from postman.cli.call import Call
from postman.cli.sending import ADDRESSING, REPLY_REQUIRED, given, post
from postman.cli.verb import Flag, verb


@verb("Mail", *ADDRESSING, REPLY_REQUIRED, Flag("--source", "The sender is inject/NAME.", "NAME"))
def inject(call: Call, to: list[str], **options: object) -> None:
    """Send mail from a script, to any node."""
    post(call, lambda: call.office.inject(to, call.body(), **given(options)))
