"""What each member's hooks last said about its agent's conversation."""

from __future__ import annotations

from postman.lean import NamedTuple

TYPE_CHECKING = False
if TYPE_CHECKING:
    from postman.store.address import Address
    from postman.store.database import Store


class Session(NamedTuple):
    agent: str = ""
    cwd: str = ""
    id: str = ""
    transcript: str = ""
    asking: str = ""  # stale once a person presses Esc, which fires no hook; the screen knows better
    pushes: str = "{}"
    loading: str = ""


def get(store: Store, member: Address) -> Session:
    row = store.row("SELECT * FROM sessions WHERE team = ? AND node = ? AND member = ?", *member)
    return Session(*row[3:]) if row else Session()


def update(store: Store, member: Address, **changes: str) -> None:
    """Most hooks change nothing, and then nothing is written."""
    known = get(store, member)._asdict()
    if known | changes != known:
        with store.transaction():
            session = get(store, member)._replace(**changes)
            store.run(
                "INSERT OR REPLACE INTO sessions VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", *member, *session
            )
