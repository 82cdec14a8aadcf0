"""How much each address has unread, owes and awaits. Triggers keep the counts, so reading them is flat."""

from __future__ import annotations

from postman.lean import NamedTuple
from postman.store.address import Address

TYPE_CHECKING = False
if TYPE_CHECKING:
    from postman.store.database import Store


class Tally(NamedTuple):
    unread: int = 0
    owes: int = 0
    awaits: int = 0


def of(store: Store, address: Address) -> Tally:
    """A member's own counts, or with member 0 the whole node's."""
    row = store.row(
        "SELECT total(unread), total(owes), total(awaits) FROM tallies"
        " WHERE team = ? AND node = ? AND ? IN (0, member)",
        *address,
    )
    return Tally(*map(int, row))


def by_node(store: Store) -> dict[Address, Tally]:
    """Every node with something unread or open."""
    rows = store.rows(
        "SELECT team, node, sum(unread), sum(owes), sum(awaits) FROM tallies"
        " WHERE unread OR owes OR awaits GROUP BY team, node"
    )
    return {Address(team, node): Tally(*counts) for team, node, *counts in rows}


def dead_letters(store: Store) -> int:
    return int(store.value("SELECT dead FROM tallies WHERE team = '' AND node = ''") or 0)
