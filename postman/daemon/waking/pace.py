"""When the next nudge is due. Nudges merge, back off while nothing is read, and stop."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import inf

from postman.mail.message import Message

AFTER_NEWS = (2.0, 10.0, 60.0, 300.0)  # the least gap before new mail is announced, by nudges unheeded
AFTER_SILENCE = (30.0, 120.0, 600.0)  # the gap before the same mail is announced again; then it stops
URGENT_GAP = 2.0
AFTER_A_POP = 2.0  # an agent that has just read one message is probably about to read the next
LIMITED_RETRY = 15 * 60.0


@dataclass
class Pace:
    """One member's nudges since it last read anything."""

    unheeded: int = 0
    last: float = -inf
    heeded: float = -inf
    told: set[int] = field(default_factory=set)  # the unread mail that it has been told of

    def note_reading(self, unread: Sequence[Message], now: float) -> None:
        still = self.told & {message.seq for message in unread}
        if still != self.told or not unread:
            self.unheeded, self.heeded, self.told = 0, now if still else -inf, still

    def note_nudge(self, mail: Sequence[Message], now: float) -> None:
        self.unheeded, self.last = self.unheeded + 1, now
        self.told |= {message.seq for message in mail}

    def due(self, mail: Sequence[Message]) -> float:
        """When to announce this mail."""
        news = [message for message in mail if message.announced_at is None]
        if news and not self.unheeded:
            return -inf
        if news:
            gap = AFTER_NEWS[min(self.unheeded, len(AFTER_NEWS)) - 1]
            untried = any(message.urgent and message.seq not in self.told for message in news)
            return self.last + (URGENT_GAP if untried else gap)
        if not mail or self.given_up:
            return inf
        if not self.unheeded and self.heeded > -inf:
            return self.heeded + AFTER_A_POP
        latest = max(self.last, *(message.announced_at or 0 for message in mail))
        return latest + AFTER_SILENCE[max(0, self.unheeded - 1)]

    def is_awaited(self, now: float) -> bool:
        """Whether it was nudged so lately that it is probably about to read."""
        return bool(self.unheeded) and now < self.last + AFTER_SILENCE[0]

    @property
    def given_up(self) -> bool:
        return self.unheeded > len(AFTER_SILENCE)
