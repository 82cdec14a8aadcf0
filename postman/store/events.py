"""Reading the journal back."""

import json
from typing import Any, NamedTuple

from postman.clock import stamp
from postman.store.address import Actor, Address
from postman.store.database import Store


class Event(NamedTuple):
    seq: int
    at: float
    event: str
    by: Actor
    id: str
    node: str
    details: dict[str, Any]

    def to_json(self) -> dict[str, Any]:
        who = self.by.address
        return {
            "seq": self.seq,
            "at": stamp(self.at),
            "event": self.event,
            "team": who.team,
            "actor": who.label(who.team),
            "door": self.by.door,
            "pane": self.by.pane or None,
            "id": self.id or None,
            "node": self.node or None,
            "details": self.details,
        }


def after(store: Store, seq: int, node: str = "", limit: int = 500) -> list[Event]:
    """The next events, oldest first; with `node`, only those that it did or that concern it."""
    rows = store.rows(
        "SELECT * FROM journal WHERE seq > ? AND ? IN ('', actor, node) ORDER BY seq LIMIT ?",
        seq,
        node,
        limit,
    )
    return [
        Event(
            number, at, event, Actor(Address(team, actor, member), door, pane), id, other, json.loads(details)
        )
        for number, at, event, team, actor, member, door, pane, id, other, details in rows
    ]


def latest(store: Store) -> int:
    return int(store.value("SELECT max(seq) FROM journal") or 0)
