"""What `send`, `inject`, `ask`, `reply` and `reject` share: their flags, and the receipt."""

from __future__ import annotations

from postman.cli.verb import BODY, Flag
from postman.clock import seconds

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

    from postman.cli.call import Call
    from postman.mail.draft import Receipt

ATTACH = Flag("--attach", "Send a copy of this file along. May be repeated.", "PATH", many=True)
KEY = Flag("--key", "A retry with the same key adds nothing.", "KEY")
REPLY_REQUIRED = Flag("--reply-required", "Open a slot, which stays in status until it is answered.")
ADDRESSING = (
    Flag("--to", "Nodes, @group or @all, with commas between.", "NAMES", many=True),
    *BODY,
    Flag("--subject", "In place of the body's first line.", "TEXT"),
    Flag("--urgent", "Put it first, and tell a working agent at once."),
    Flag("--quiet", "Wake nobody."),
    Flag("--thread", "Join the thread of this message.", "ID"),
    Flag("--due", "Escalate a request that is still open after this long.", "DURATION", read=seconds),
    ATTACH,
    KEY,
)


def given(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def post(call: Call, send: Callable[[], Receipt]) -> None:
    call.on_failure = {"sent": [], "warnings": []}
    receipt = send()
    for warning in receipt.warnings:
        call.warn(warning)
    try:
        call.result(receipt.to_json(), "\n".join(f"sent {sent.id} to {sent.to}" for sent in receipt.sent))
    except OSError:
        pass  # it is stored, and a failure here would make the sender send it again
