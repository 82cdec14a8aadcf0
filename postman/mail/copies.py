"""The Markdown copy of each message, for grep and editors. The store can always make it again."""

from __future__ import annotations

import os

from postman.clock import stamp
from postman.errors import MachineFault
from postman.mail.front_matter import document

TYPE_CHECKING = False
if TYPE_CHECKING:
    from postman.mail.message import Message
    from postman.store.database import Store


def name(message: Message) -> str:
    return f"mail/{stamp(message.sent_at)[:10]}/{message.id}.md"


def write(store: Store, message: Message, body: str) -> None:
    sender, recipient = message.labels
    fields = {
        "id": message.id,
        "from": sender,
        "to": recipient,
        "team": message.recipient.team,
        "subject": message.subject,
        "sent_at": stamp(message.sent_at),
        "thread": message.thread,
        "in_reply_to": message.in_reply_to,
        "reply_required": message.reply_required,
    }
    store.folder.write(name(message), document(fields | message.details, body).encode())


def ensure(store: Store, message: Message, body: str) -> str:
    """The copy's path. A copy that was deleted, or cut short by a power failure, is written again."""
    path = store.folder.join(name(message))
    try:
        if not os.path.isfile(path) or os.path.islink(path) or os.path.getsize(path) <= len(body):
            write(store, message, body)
    except (OSError, MachineFault):
        pass  # a full disk must not keep mail from its reader
    return path
