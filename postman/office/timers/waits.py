"""Whose move it is. An open slot is not always its holder's: it may be blocked, or have asked back."""

from collections.abc import Sequence
from typing import NamedTuple

from postman.mail import message as messages
from postman.mail import slots
from postman.mail.message import Message
from postman.mail.slots import Slot
from postman.office.timers.standstill import HELD_BY
from postman.store.address import Address
from postman.store.database import Store

WINDOW = 50  # only so many of an agent's slots are looked at, whatever its backlog


class Request(NamedTuple):
    slot: Slot
    message: Message


class Workload(NamedTuple):
    """What one agent has to do, and what it is waiting for. Blocked slots are in neither."""

    owed: Sequence[Request]
    awaited: Sequence[Request]

    @property
    def questions(self) -> list[Request]:
        """Counter-questions to it, which hold up the answers that it awaits."""
        return [each for each in self.owed if each.message.kind == "question"]


def workload(store: Store, agent: Address) -> Workload:
    node = agent.whole
    read = slots.select(store, f"{HELD_BY} AND stage = 'read' ORDER BY seq LIMIT ?", *agent, WINDOW)
    unread = [slot for slot in slots.owed(store, node, WINDOW) if slot.stage == "unread"]
    owed = requests(store, [slot for slot in read + unread if slot.holder.includes(agent)])
    asked = [slot for slot in slots.awaited(store, node, WINDOW) if slot.asker.includes(agent)]
    asked_back = {each.message.in_reply_to for each in owed if each.message.kind == "question"}
    awaited = [slot for slot in asked if slot.stage != "blocked" and slot.id not in asked_back]
    return Workload(owed, requests(store, awaited))


def requests(store: Store, found: Sequence[Slot]) -> list[Request]:
    """Oldest first."""
    by_seq = {slot.seq: slot for slot in found}
    where = f"seq IN ({', '.join(map(str, by_seq))}) ORDER BY seq"
    return [Request(by_seq[message.seq], message) for message in messages.select(store, where)]
