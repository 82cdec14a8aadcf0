"""Messages and slots in its words. A request's id serves as its `input_request_id` too."""

from __future__ import annotations

from postman.clock import stamp
from postman.mail import message as messages
from postman.office.footer import CONTEXT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from postman.mail.message import Message
    from postman.mail.slots import Slot
    from postman.store.database import Store


def ids(message: Message) -> dict[str, str]:
    """The reply policy, and the ids that apply."""
    fields = {
        "reply_policy": "required" if message.reply_required else "none",
        "input_request_id": message.id if message.reply_required else None,
        "thread_id": message.thread,
        "reply_to": message.in_reply_to,
        "fills_input_request_id": message.in_reply_to if message.kind == "answer" else None,
    }
    return {key: value for key, value in fields.items() if value}


def params(message: Message) -> dict[str, str]:
    """What stands under `params` in a message's front matter."""
    spelled = {"reply_policy": "replyPolicy", "reply_to": "replyTo"}
    return {
        "contextId": CONTEXT,
        "from": message.labels[0],
        "to": message.labels[1],
        "messageId": message.id,
        "timestamp": stamp(message.sent_at),
        "tmuxSession": message.sender.team,
        **{spelled.get(key, key): value for key, value in ids(message).items()},
    }


def described(message: Message, path: str) -> dict[str, Any]:
    return {
        "message_id": message.id,
        "markdown_path": path,
        "frontmatter": {"params": params(message)},
        "from": message.labels[0],
        "to": message.labels[1],
        "timestamp": stamp(message.sent_at),
        **ids(message),
    }


def input_request(store: Store, slot: Slot, direction: str) -> dict[str, str]:
    """`direction` is inbound for the holder, and outbound for the asker."""
    team = slot.holder.team if direction == "inbound" else slot.asker.team
    request = messages.get(store, slot.id)
    fields = {
        "direction": direction,
        "message_id": slot.id,
        "input_request_id": slot.id,
        "sender": slot.asker.label(team),
        "recipient": slot.holder.label(team),
        "reply_policy": "required",
        "opened_at": stamp(slot.opened_at),
    }
    return fields | ({"read_at": stamp(request.read_at or slot.changed_at)} if slot.stage != "unread" else {})
