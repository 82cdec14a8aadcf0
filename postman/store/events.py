"""Reading the journal back."""

import json
from collections.abc import Iterator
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


def all_after(store: Store, seq: int, node: str = "") -> Iterator[Event]:
    """A page at a time, so that neither memory nor a read lock is held for the whole journal."""
    while page := after(store, seq, node):
        yield from page
        seq = page[-1].seq


def before_last(store: Store, count: int, team: str = "", node: str = "") -> int:
    """The number of the event before the last `count` of that team and node."""
    chosen = "? IN ('', team) AND ? IN ('', actor, node)"
    sql = f"SELECT seq FROM journal WHERE {chosen} ORDER BY seq DESC LIMIT 1 OFFSET ?"
    return int(store.value(sql, team, node, count) or 0)


def latest_before(store: Store, moment: float) -> int:
    return int(store.value("SELECT seq FROM journal WHERE at < ? ORDER BY seq DESC LIMIT 1", moment) or 0)


def latest(store: Store) -> int:
    return int(store.value("SELECT max(seq) FROM journal") or 0)
