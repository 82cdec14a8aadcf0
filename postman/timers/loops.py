"""Two agents that answer each other's mail for ever. Their nudges come later and later; no mail is held."""

from __future__ import annotations

from postman.address import Address, postman_itself
from postman.lean import NamedTuple, dumps, loads
from postman.mail import messages, routes
from postman.store import journal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from postman.mail.messages import Message
    from postman.problems import Problem
    from postman.store.database import Store

    Pair = tuple[Address, Address]

MOST_TURNS = 24
SHORT, SHORT_WEIGHT = 400, 3  # a turn of under 400 characters counts as three: thanks are short
FIRST_DELAY, LONGEST_DELAY = 30, 900
QUIET = 1800  # so long a silence ends an exchange
LOOK_BACK = 1000
_KEY = "loops"


class Exchange(NamedTuple):
    """Mail between two nodes, by turns, since one of them last asked for work or delivered it."""

    sender: Address
    at: float
    turns: int

    @property
    def delay(self) -> int:
        """How long a nudge waits; 0 until it is a loop."""
        if self.turns < MOST_TURNS:
            return 0
        doublings = min((self.turns - MOST_TURNS) // SHORT_WEIGHT, 10)
        return min(FIRST_DELAY << doublings, LONGEST_DELAY)


def after(exchange: Exchange | None, sender: Address, at: float, short: bool) -> Exchange:
    """Return the exchange after one more message."""
    weight = SHORT_WEIGHT if short else 1
    if not exchange or at - exchange.at > QUIET:
        return Exchange(sender, at, weight)
    return Exchange(sender, at, exchange.turns if sender == exchange.sender else exchange.turns + weight)


def not_before(store: Store, message: Message) -> float:
    """Return the time before which the message causes no nudge; 0 for all mail outside a loop."""
    if message.kind not in ("mail", "question") or message.urgent:
        return 0
    delay = loads(store.get_meta(_KEY) or "{}").get(dumps(_pair(message)))
    return message.sent_at + delay if delay else 0


class Watch:
    """Finds loops in new mail. It starts from the latest messages, so a restart forgets no loop."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._seen = 0
        self._exchanges: dict[Pair, Exchange] = {}

    def look(self, now: float) -> list[Problem]:
        latest = messages.latest_seq(self.store)
        start, self._seen = max(self._seen, latest - LOOK_BACK), latest
        for message in messages.select(self.store, "seq > ? AND seq <= ? ORDER BY seq", start, latest):
            if routes.is_agent(message.sender) and routes.is_agent(message.recipient):
                self._follow(message)
        self._exchanges = {pair: each for pair, each in self._exchanges.items() if now - each.at <= QUIET}
        looping = {pair: each.delay for pair, each in self._exchanges.items() if each.delay}
        self._publish(looping)
        return [_problem(*pair) for pair in looping]

    def _follow(self, message: Message) -> None:
        pair = _pair(message)
        if message.kind in ("request", "answer"):
            self._exchanges.pop(pair, None)
        elif message.kind in ("mail", "question"):
            short = self.store.value("SELECT length(body) < ? FROM bodies WHERE seq = ?", SHORT, message.seq)
            sender = message.sender.whole
            self._exchanges[pair] = after(self._exchanges.get(pair), sender, message.sent_at, bool(short))

    def _publish(self, looping: dict[Pair, int]) -> None:
        store = self.store
        known, delays = loads(store.get_meta(_KEY) or "{}"), {dumps(pair): looping[pair] for pair in looping}
        if known == delays:
            return
        with store.transaction():
            store.set_meta(_KEY, dumps(delays))
            for one, other in [pair for pair in looping if dumps(pair) not in known]:
                by = postman_itself(one.team)
                journal.record(store, by, "loop", node=one.node, other=other.label(one.team))


def _pair(message: Message) -> Pair:
    one, other = sorted([message.sender.whole, message.recipient.whole])
    return one, other


def _problem(one: Address, other: Address) -> Problem:
    from postman.problems import Problem  # late, as every hook loads this file

    names = f"{one.node} and {other.label(one.team)}"
    team = one.team if one.team == other.team else ""
    return Problem.of("loop", names, team=team, node=one.node)
