"""Checks that read the whole store, so `status` makes none of them."""

import os

from postman.mail import copies
from postman.mail import message as messages
from postman.mail.message import Message
from postman.store.database import Store


def damage(store: Store) -> str:
    """SQLite's first complaint, if it has one."""
    verdict = str(store.value("PRAGMA quick_check(1)"))
    return "" if verdict == "ok" else verdict


def uncopied(store: Store) -> tuple[list[Message], int]:
    """The messages that have no Markdown copy, and how many messages there are."""
    everything = messages.select(store, "1")
    lost = [each for each in everything if not os.path.isfile(store.folder.join(copies.name(each)))]
    return lost, len(everything)
