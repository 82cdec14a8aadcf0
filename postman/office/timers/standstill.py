"""The clock of a paused or limited agent stands still. When it goes on, its deadlines move by as long."""

from __future__ import annotations

from postman.office.health import hosts
from postman.store import members, pauses
from postman.store.address import Address

TYPE_CHECKING = False
if TYPE_CHECKING:
    from postman.store.database import Store

HELD_BY = "state = 'open' AND holder_team = ? AND holder_node = ? AND holder_member = ?"


def holders(store: Store) -> list[Address]:
    """Everyone who owes an answer. Member 0 of a pool holds what no member has taken yet."""
    return [Address(*row) for row in store.rows("SELECT team, node, member FROM tallies WHERE owes")]


def current(store: Store) -> dict[Address, float]:
    """When the clock stopped, for each holder whose clock stands still."""
    paused = pauses.everyone(store)
    crew = [
        (each.address, each.state == "limited") for each in members.everyone(store) if each.state != "no_pane"
    ]
    crew += [(each.address, each.state in ("limited", "paused")) for each in hosts.crew(store)]
    if not paused and not any(still for _, still in crew):
        return {}
    noted, stopped = _noted(store), {}
    for holder in holders(store):
        times = [since for address, since in paused.items() if pauses.covers([address], holder)]
        if {still for member, still in crew if holder.includes(member)} == {True}:
            times.append(store.now())
        if times:
            stopped[holder] = noted.get(holder, min(times))
    return stopped


def settle(store: Store) -> None:
    """Note the standstills that have begun, and move the deadlines of those that have ended."""
    if current(store).keys() == _noted(store).keys():
        return
    with store.transaction():
        stopped = current(store)
        for holder, since in _noted(store).items():
            if holder not in stopped:
                _move_deadlines(store, holder, since, max(since, store.now()))
        store.run("DELETE FROM standstills")
        for holder, since in stopped.items():
            store.run("INSERT INTO standstills VALUES (?, ?, ?, ?)", *holder, since)


def _noted(store: Store) -> dict[Address, float]:
    return {Address(*holder): since for *holder, since in store.rows("SELECT * FROM standstills")}


def _move_deadlines(store: Store, holder: Address, since: float, until: float) -> None:
    store.run("UPDATE alarms SET parked = 0 WHERE parked = 1 AND at IS NOT NULL")
    store.run(
        f"UPDATE alarms SET at = at + ? WHERE seq IN (SELECT seq FROM slots WHERE {HELD_BY})",
        until - since,
        *holder,
    )
    store.run(
        f"UPDATE slots SET due_at = due_at + max(0, ? - max(opened_at, ?)) WHERE {HELD_BY} AND due_at > ?",
        until,
        since,
        *holder,
        since,
    )
