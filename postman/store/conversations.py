"""Which chat conversation each thread belongs to, so that mail finds its way there and back."""

from typing import NamedTuple

from postman.store.database import Store


class Conversation(NamedTuple):
    door: str
    channel: str
    anchor: str
    who: str  # `slack/U123`, or plain `slack` for what was posted to the door's own channel
    thread: str = ""
    at: float = 0
    reply_token: str = ""


def _newest(store: Store, where: str, *values: object) -> Conversation | None:
    row = store.row(f"SELECT * FROM conversations WHERE {where} ORDER BY at DESC LIMIT 1", *values)
    return Conversation(*row) if row else None


def anchored(store: Store, door: str, channel: str, anchor: str) -> Conversation | None:
    return _newest(store, "door = ? AND channel = ? AND anchor = ?", door, channel, anchor)


def latest(store: Store, who: str, channel: str) -> Conversation | None:
    return _newest(store, "who = ? AND channel = ?", who, channel)


def holding(store: Store, thread: str, who: str) -> Conversation | None:
    return _newest(store, "thread = ? AND +who = ?", thread, who)


def keep(store: Store, conversation: Conversation) -> None:
    store.run("INSERT OR REPLACE INTO conversations VALUES (?, ?, ?, ?, ?, ?, ?)", *conversation)
