"""Which teams and nodes a person has paused. Their mail is still stored."""

from __future__ import annotations

from postman.store.address import Address

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Container

    from postman.store.database import Store

WHOLE_TEAM = ""


def paused(store: Store, address: Address) -> bool:
    return covers(everyone(store), address)


def everyone(store: Store) -> dict[Address, float]:
    """Since when each has been paused. A whole team is listed under the node `WHOLE_TEAM`."""
    return {Address(team, node): since for team, node, since in store.rows("SELECT * FROM pauses")}


def covers(pauses: Container[Address], address: Address) -> bool:
    return Address(address.team, address.node) in pauses or Address(address.team, WHOLE_TEAM) in pauses


def add(store: Store, address: Address, since: float) -> None:
    store.run("INSERT OR IGNORE INTO pauses VALUES (?, ?, ?)", *address[:2], since)


def remove(store: Store, address: Address) -> None:
    store.run("DELETE FROM pauses WHERE team = ? AND node = ?", *address[:2])
