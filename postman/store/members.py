"""Which pane each member has, and what its agent was last seen doing."""

from __future__ import annotations

from postman.lean import NamedTuple
from postman.store.address import Address

TYPE_CHECKING = False
if TYPE_CHECKING:
    from postman.store.database import Store


class Member(NamedTuple):
    address: Address
    server: str = ""
    pane: str = ""
    state: str = "no_pane"
    detail: str = ""
    worktree: str = ""
    branch: str = ""
    occupant: str = ""
    carry_on: bool = False
    restarts: str = ""


def _select(store: Store, where: str, *values: object) -> list[Member]:
    rows = store.rows(f"SELECT * FROM members WHERE {where}", *values)
    return [Member(Address(*row[:3]), *row[3:]) for row in rows]


def update(store: Store, address: Address, **changes: object) -> None:
    columns = ", ".join(f"{column} = ?" for column in changes)
    with store.transaction():
        store.run("INSERT OR IGNORE INTO members (team, node, member) VALUES (?, ?, ?)", *address)
        where = "team = ? AND node = ? AND member = ?"
        store.run(f"UPDATE members SET {columns} WHERE {where}", *changes.values(), *address)
        store.afterwards(store.folder.ring)


def remove(store: Store, address: Address) -> None:
    store.run("DELETE FROM members WHERE team = ? AND node = ? AND member = ?", *address)


def everyone(store: Store) -> list[Member]:
    return _select(store, "1")


def of_node(store: Store, address: Address) -> list[Member]:
    return _select(store, "team = ? AND node = ?", address.team, address.node)


def get(store: Store, address: Address) -> Member | None:
    return next(iter(_select(store, "team = ? AND node = ? AND member = ?", *address)), None)


def in_pane(store: Store, server: str, pane: str) -> Member | None:
    return next(iter(_select(store, "server = ? AND pane = ?", server, pane)), None)


def asking(store: Store) -> dict[Address, str]:
    """The members whose last hook was a request for permission, and what for."""
    rows = store.rows("SELECT team, node, member, asking FROM sessions WHERE asking != ''")
    return {Address(*row[:3]): row[3] for row in rows}


def teams(store: Store) -> list[str]:
    return [name for (name,) in store.rows("SELECT name FROM teams ORDER BY name")]


def add_team(store: Store, team: str) -> None:
    store.run("INSERT OR IGNORE INTO teams (name) VALUES (?)", team)
