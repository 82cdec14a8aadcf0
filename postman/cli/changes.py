"""What the verbs that edit postman.md have in common."""

from __future__ import annotations

from postman.cli.verb import Flag

TYPE_CHECKING = False
if TYPE_CHECKING:
    from postman.cli.call import Call
    from postman.office.agents.lifecycle import Change

ENDS = (Flag("a", "A node.", "A", required=True), Flag("b", "The other node.", "B", required=True))


def announce(call: Call, change: Change, done: str, already: str = "", **data: object) -> None:
    for warning in change.warnings:
        call.warn(warning)
    call.result(
        data | {"changed": change.made, "warnings": change.warnings}, done if change.made else already
    )
