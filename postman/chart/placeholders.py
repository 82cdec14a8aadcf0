"""`{sender}` and its like, in `message_footer` and `reply_command`. Nothing else in a chart is expanded."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

NAMES = (
    *("sender", "from", "from_node", "recipient", "to", "node", "message_id", "input_request_id"),
    *("timestamp", "session_name", "context_id", "reply_policy", "can_talk_to", "contacts_section"),
    *("reply_command", "reply_arguments", "reply_to", "fills_input_request_id", "thread_id"),
    "required_reply_completion_gate",
)


def fill(template: str, values: Mapping[str, str]) -> str:
    """One pass, so that a value which holds braces stays as it is. So does an unknown name."""
    first, *rest = template.split("{")
    pieces = [first]
    for piece in rest:
        name, closed, after = piece.partition("}")
        pieces.append(values[name] + after if closed and name in values else "{" + piece)
    return "".join(pieces)
