"""What the store knows of each member: its pane, its states so far, its conversation, and any pause."""

from __future__ import annotations

from postman.address import Address
from postman.lean import NamedTuple, dumps, loads

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Mapping
    from typing import Any

    from postman.store.database import Store


class Member(NamedTuple):
    """A member's pane, and what its agent was last seen doing."""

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
    # The rest are no columns. `status` fills them in, and they are None when unknown.
    since: float | None = None  # when this state began
    cause: str | None = None  # why it has stopped
    until: float | None = None  # when that cause ends
    doing: str | None = None  # the present tool and its main argument


def _select(store: Store, where: str, *values: object) -> list[Member]:
    rows = store.rows(f"SELECT * FROM members WHERE {where}", *values)
    return [Member(Address(*row[:3]), *row[3:]) for row in rows]


def update(
    store: Store,
    address: Address,
    *,
    cause: str = "",
    until: float | None = None,
    since: float | None = None,
    **changes: object,
) -> None:
    """Change a member's row. A `state` is also added to its timeline, with that cause and its end.

    `since` dates a state that could be known only later, as a stall is.
    """
    columns = ", ".join(f"{column} = ?" for column in changes)
    with store.transaction():
        store.run("INSERT OR IGNORE INTO members (team, node, member) VALUES (?, ?, ?)", *address)
        where = "team = ? AND node = ? AND member = ?"
        store.run(f"UPDATE members SET {columns} WHERE {where}", *changes.values(), *address)
        if changes.get("state") == "paused" and (lifts := budget_pauses(store).get(address)):
            cause, until = "budget", lifts
        if "state" in changes:
            _extend_timeline(store, address, str(changes["state"]), cause, until, since)
        store.afterwards(store.folder.ring)


def remove(store: Store, address: Address) -> None:
    with store.transaction():
        if store.run("DELETE FROM members WHERE team = ? AND node = ? AND member = ?", *address):
            _extend_timeline(store, address, "no_pane", "", None)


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


def with_hooks(store: Store) -> list[Address]:
    """Return the members whose hooks have named a conversation."""
    return [Address(*row) for row in store.rows("SELECT team, node, member FROM sessions")]


def teams(store: Store) -> list[str]:
    return [name for (name,) in store.rows("SELECT name FROM teams ORDER BY name")]


def add_team(store: Store, team: str) -> None:
    store.run("INSERT OR IGNORE INTO teams (name) VALUES (?)", team)


class Period(NamedTuple):
    """A stretch of a member's timeline, which lasts until the next one begins."""

    since: float
    state: str
    cause: str = ""  # why it has stopped
    until: float | None = None  # when that cause ends


_PERIODS = "SELECT at, state, cause, until FROM states WHERE team = ?1 AND node = ?2 AND member = ?3"


def present(store: Store, address: Address) -> Period | None:
    """Return the member's latest period. An older daemon adds none, so compare its state with the row's."""
    row = store.row(f"{_PERIODS} ORDER BY seq DESC LIMIT 1", *address)
    return Period(*row) if row else None


def timeline(store: Store, address: Address, start: float = 0) -> list[Period]:
    """Return the member's periods, oldest first, from the one in which `start` falls."""
    first = "SELECT seq FROM states WHERE team = ?1 AND node = ?2 AND member = ?3 AND at <= ?4"
    sql = f"{_PERIODS} AND seq >= ifnull(({first} ORDER BY seq DESC LIMIT 1), 0) ORDER BY seq"
    return [Period(*row) for row in store.rows(sql, *address, start)]


def _extend_timeline(
    store: Store, address: Address, state: str, cause: str, until: float | None, since: float | None = None
) -> None:
    last = present(store, address)
    if not last or last[1:] != (state, cause, until):
        at = store.now() if since is None else max(since, last.since if last else 0)
        store.run(
            "INSERT INTO states (team, node, member, at, state, cause, until) VALUES (?, ?, ?, ?, ?, ?, ?)",
            *(*address, at, state, cause, until),
        )


class Session(NamedTuple):
    """What a member's hooks last said about its agent's conversation."""

    agent: str = ""
    cwd: str = ""
    id: str = ""
    transcript: str = ""
    asking: str = ""  # stale once a person presses Esc, which fires no hook; the screen knows better
    pushes: str = "{}"
    loading: str = ""


def get_session(store: Store, member: Address) -> Session:
    row = store.row("SELECT * FROM sessions WHERE team = ? AND node = ? AND member = ?", *member)
    return Session(*row[3:]) if row else Session()


def update_session(store: Store, member: Address, **changes: str) -> None:
    """Change a member's session. Most hooks change nothing, and then nothing is written."""
    known = get_session(store, member)._asdict()
    if known | changes != known:
        with store.transaction():
            session = get_session(store, member)._replace(**changes)
            store.run(
                "INSERT OR REPLACE INTO sessions VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", *member, *session
            )


def count_push(store: Store, member: Address, cause: str, most: int) -> bool:
    """Count one more push for that cause, unless it has had its share. A share of 0 starts it afresh."""
    counts = dict(loads(get_session(store, member).pushes))
    count = counts.pop(cause, 0)
    if most and count >= most:
        return False
    counts |= {cause: count + 1} if most else {}
    update_session(store, member, pushes=dumps(dict(list(counts.items())[-100:])))
    return True


WHOLE_TEAM = ""


def paused(store: Store, address: Address) -> bool:
    """True if the member, its node or its team is paused. Its mail is still stored."""
    return pause_covers(pauses(store), address)


def pauses(store: Store, budgets: bool = True) -> dict[Address, float]:
    """Since when each has been paused. A whole team is listed under the node `WHOLE_TEAM`."""
    rows = store.rows(
        "SELECT team, node, 0, since FROM pauses UNION ALL SELECT * FROM member_pauses"
        " UNION ALL SELECT team, node, member, since FROM budget_pauses WHERE ? AND since NOT NULL"
        " ORDER BY since DESC",  # of two pauses, the earlier counts
        budgets,
    )
    return {Address(*who): since for *who, since in rows}


def budget_pauses(store: Store) -> dict[Address, float]:
    """Until when each member that has spent a budget is paused."""
    rows = store.rows("SELECT team, node, member, until FROM budget_pauses WHERE since NOT NULL")
    return {Address(*who): until for *who, until in rows}


def pause_covers(pauses: Collection[Address], address: Address) -> bool:
    if not pauses:
        return False
    return address in pauses or address.whole in pauses or Address(address.team, WHOLE_TEAM) in pauses


def add_pause(store: Store, address: Address, since: float) -> None:
    if address.member:
        store.run("INSERT OR IGNORE INTO member_pauses VALUES (?, ?, ?, ?)", *address, since)
    else:
        store.run("INSERT OR IGNORE INTO pauses VALUES (?, ?, ?)", *address[:2], since)


def remove_pause(store: Store, address: Address) -> None:
    store.run(
        "UPDATE budget_pauses SET since = NULL, until = NULL, resumed_at = ?"
        " WHERE team = ? AND node = ? AND member = ? AND since NOT NULL",
        *(store.now(), *address),
    )
    if address.member:
        store.run("DELETE FROM member_pauses WHERE team = ? AND node = ? AND member = ?", *address)
    else:
        store.run("DELETE FROM pauses WHERE team = ? AND node = ?", *address[:2])


def on_other_hosts(store: Store) -> list[Member]:
    """Return the members on the other hosts that are up."""
    rows = store.rows("SELECT crew FROM hosts WHERE state = 'up'")
    return [member for (text,) in rows for member in from_heartbeat(loads(text))]


def from_heartbeat(said: Mapping[str, Any]) -> list[Member]:
    """Return the members that another host's heartbeat lists. An older postman tells no `periods`."""
    periods = {Address(*who): rest for who, *rest in said.get("periods", ())}
    found = []
    for who, state, detail in said["members"]:
        since, cause, until, doing = periods.get(Address(*who), [None] * 4)
        member = Member(Address(*who), state=state, detail=detail)
        found.append(member._replace(since=since, cause=cause, until=until, doing=doing))
    return found
