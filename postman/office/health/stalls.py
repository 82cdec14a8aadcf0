"""The late and stuck requests that `status` names. Each query reads a few rows of an index."""

from __future__ import annotations

from postman.clock import span
from postman.mail import slots
from postman.office.timers import standstill
from postman.store.problems import Trouble
from postman.text import one_line

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    from postman.mail.slots import Slot
    from postman.store.database import Store

MOST_COUNTED = 20
MOST_NAMED = 5
# The person hears of these from their escalation, once the agents have had their turn.
ESCALATED = ("overdue", "blocked", "unanswered")


def overdue(store: Store, teams: Sequence[str], seen_from: str) -> Iterator[Trouble]:
    """One for each holder. It needs no daemon."""
    stopped, now = standstill.current(store), store.now()
    for holder in standstill.holders(store):
        clock = stopped.get(holder, now)
        where = f"{standstill.HELD_BY} AND due_at <= ? ORDER BY due_at LIMIT ?"
        late = slots.select(store, where, *holder, clock, MOST_COUNTED + 2)
        if late := [slot for slot in late if _team(slot, teams)]:
            first, more = late[0], len(late) - 1
            count = f"{MOST_COUNTED}+" if more > MOST_COUNTED else str(more)
            others = f" and {count} more" if more else ""
            state = f"is {span(clock - (first.due_at or clock))} late with"
            yield _trouble(store, "overdue", first, state, others, teams, seen_from)


def stuck(store: Store, teams: Sequence[str], seen_from: str) -> Iterator[Trouble]:
    """Blocked with nobody attending to it, or unanswered after every reminder."""
    rows = store.rows(
        "SELECT seq, reason FROM alarms INDEXED BY stalls WHERE reason != 'overdue' AND step > 0 LIMIT ?",
        MOST_COUNTED,
    )
    found = [(slot, reason) for seq, reason in rows for slot in slots.select(store, "seq = ?", seq)]
    for slot, reason in [each for each in found if _team(each[0], teams)][:MOST_NAMED]:
        doing = "been blocked on" if reason == "blocked" else "ignored reminders of"
        age = f" for {span(store.now() - slot.changed_at)}"
        yield _trouble(store, reason, slot, f"has {doing}", age, teams, seen_from)


def _team(slot: Slot, teams: Sequence[str]) -> str:
    return next((team for team in (slot.holder.team, slot.asker.team) if team in teams), "")


def _trouble(
    store: Store, kind: str, slot: Slot, state: str, more: str, teams: Sequence[str], seen_from: str
) -> Trouble:
    subject = one_line(store.value("SELECT subject FROM messages WHERE seq = ?", slot.seq) or "", 40)
    request = f'{slot.asker.label(seen_from)}\'s "{subject}"'
    message = f"{slot.holder.label(seen_from)} {state} {request}{more}: `postman thread {slot.id}`"
    return Trouble(kind, message, _team(slot, teams))
