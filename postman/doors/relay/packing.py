"""Turning the outbox's parcels into what travels. A parcel's payload is null for mail, or `[what, ...]`."""

import os
import stat
from collections.abc import Iterator, Sequence

from postman.doors.relay import notes
from postman.doors.relay.wire import Batch, Item, Mail
from postman.errors import PostmanError
from postman.mail import attachments, slots
from postman.mail import message as messages
from postman.mail.message import Message
from postman.store.database import Store
from postman.store.outbox import Parcel

BATCH_BYTES = 256 * 1024


def pack(store: Store, parcels: Sequence[Parcel]) -> Iterator[Batch]:
    """Any attachments, each alone so that only one is in memory, then as many parcels as make one batch."""
    items, size = [], 0
    for parcel in parcels:
        key = (parcel.seq, parcel.queued_at)
        what, *content = parcel.payload or ["mail"]
        message = messages.find(store, parcel.message)
        if what in ("mail", "again") and message:
            mail = _mail(store, message)._replace(again=what == "again")
            files, missing = [], []
            for path in message.details.get("attachments", ()):
                name = "/".join(path.split("/")[-2:])
                if (data := _attachment(store, name)) is None:
                    missing.append(os.path.basename(name))
                else:
                    files.append(name)
                    yield Batch(file=name, data=data)
            details = {**mail.details, "missing_attachments": missing} if missing else mail.details
            items.append(Item(key, "mail", message.id, mail._replace(files=files, details=details)._asdict()))
            size += len(mail.body) + BATCH_BYTES * len(files)
        elif what in ("state", "verdict"):
            items.append(Item(key, what, parcel.message, notes.state_of(store, message)._asdict()))
        else:
            items.append(Item(key, "nothing" if what in ("mail", "again") else what, parcel.message, content))
        if size >= BATCH_BYTES:
            break
    yield Batch(items=items)


def _mail(store: Store, message: Message) -> Mail:
    slot = slots.find(store, message.id) if message.reply_required else None
    return Mail(
        kind=message.kind,
        sender=message.sender,
        recipient=message.recipient,
        thread=message.thread,
        in_reply_to=message.in_reply_to or "",
        subject=message.subject,
        body=messages.body(store, message),
        urgent=bool(message.urgent),
        quiet=bool(message.quiet),
        due=max(1.0, slot.due_at - store.now()) if slot and slot.due_at else 0.0,
        details={key: value for key, value in message.details.items() if key != "attachments"},
    )


def _attachment(store: Store, name: str) -> bytes | None:
    """Only from the state folder's own copies: an agent can write any path into the store."""
    try:
        attachments.refuse_store_file(store.folder.path, store.folder.join(f"attachments/{name}"))
        with open(store.folder.open(f"attachments/{name}"), "rb") as file:
            found = os.fstat(file.fileno())
            return file.read() if stat.S_ISREG(found.st_mode) and found.st_size <= attachments.LIMIT else None
    except (FileNotFoundError, IsADirectoryError, PermissionError, PostmanError):
        return None
