"""Every change, in order: who, what, when, and through which door."""

from __future__ import annotations

from postman.lean import dumps

TYPE_CHECKING = False
if TYPE_CHECKING:
    from postman.store.address import Actor
    from postman.store.database import Store


def record(store: Store, by: Actor, event: str, id: str = "", node: str = "", **details: object) -> None:
    """Add an event, and ring the bell once it is committed. Details never hold a body or a secret."""
    store.run(
        "INSERT INTO journal (at, event, team, actor, member, door, pane, id, node, details)"
        " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        *(store.now(), event, *by.address, by.door, by.pane, id, node, dumps(details)),
    )
    store.afterwards(store.folder.ring)
