"""The unread mail that calls for a nudge, and which member of a pool is to hear of it."""

from collections.abc import Mapping, Sequence

from postman.daemon.waking.seat import Seat
from postman.mail import inbox
from postman.mail import message as messages
from postman.mail.message import Message
from postman.store import tallies
from postman.store.address import Address, postman_itself
from postman.store.database import Store

WINDOW = 50


def loud(store: Store, node: Address) -> list[Message]:
    """The first and the last few that wait: the rest change no decision, and a backlog costs nothing."""
    where = f"{messages.WAITING} AND to_team = ? AND to_node = ? AND NOT quiet ORDER BY"
    found = messages.select(store, f"{where} urgent DESC, seq LIMIT ?", node.team, node.node, WINDOW)
    if len(found) == WINDOW:
        first = {message.seq for message in found}
        last = messages.select(store, f"{where} urgent, seq DESC LIMIT ?", node.team, node.node, WINDOW)
        found += [message for message in reversed(last) if message.seq not in first]
    return found


def shares(
    store: Store, mail: Sequence[Message], crew: Sequence[Seat], free: Sequence[Seat], now: float
) -> Mapping[Address, list[Message]]:
    """Each member's own mail, and the pool's dealt out among the `free`, so that one message wakes one."""
    mail = [message for message in mail if not inbox.spoken_for(store, message)]
    if not crew[0].address.member:
        return {crew[0].address: mail}
    mine = {
        seat.address: [each for each in mail if each.recipient.member == seat.address.member] for seat in crew
    }
    pooled = [message for message in mail if not 0 < message.recipient.member <= crew[0].profile.size]
    able = [seat for seat in crew if pooled and not seat.gone and seat.limited_at is None]
    takers = [seat for seat in free if pooled and inbox.takes_pool_mail(store, seat.address)]
    takers.sort(key=lambda seat: (seat.pace.unheeded, tallies.of(store, seat.address).owes, seat.address))
    unshared = list(takers)
    for message in pooled:
        told = [seat for seat in crew if message.seq in seat.pace.told]
        coming = [seat for seat in told if not seat.gone and seat.pace.is_awaited(now)]
        for seat in (coming or unshared or takers or able)[:1]:
            news = bool(told) and message.seq not in seat.pace.told  # another member has let it lie
            mine[seat.address].append(message._replace(announced_at=None) if news else message)
            unshared = [each for each in unshared if each is not seat]
    return mine


def mark_announced(store: Store, address: Address, mail: Sequence[Message], how: str) -> None:
    with store.transaction():
        inbox.mark_announced(store, postman_itself(address.team), mail, how)
        if len(mail) >= WINDOW and not address.member:  # one nudge speaks for what lies between, too
            where = (
                f"{messages.WAITING} AND to_team = ? AND to_node = ? AND NOT quiet AND announced_at IS NULL"
            )
            newest = max(message.seq for message in mail)
            store.run(
                f"UPDATE messages SET announced_at = ? WHERE {where} AND seq < ?",
                store.now(),
                address.team,
                address.node,
                newest,
            )
