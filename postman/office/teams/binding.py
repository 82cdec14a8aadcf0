"""Binding panes to members. tmux's options are the truth; the store's copy spares most commands tmux."""

import fcntl
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from urllib.parse import quote, unquote

from postman.chart.model import Node
from postman.errors import BadInput, MachineFault, Refused
from postman.mail.exits import is_local
from postman.mail.routes import archived_refusal
from postman.office import place
from postman.office.office import Office
from postman.office.place import Place
from postman.office.teams import seating
from postman.office.teams.seating import Cast, Seating
from postman.panes import roster
from postman.panes.marks import office_key
from postman.panes.roster import Pane, Pin
from postman.panes.server import Server
from postman.store import journal, members, pauses
from postman.store.address import Actor, Address, new_id, parse, postman_itself
from postman.text import nearest, one_line

CHANGED = "panes_changed"  # a new value has the daemon look at tmux at once
_holding = ContextVar("holding", default=False)


def servers(where: Place) -> list[Server]:
    """The servers that a person has shown this office. The store does not name them: agents can write it."""
    with suppress(FileNotFoundError):
        return [
            Server(unquote(name, errors="surrogateescape")) for name in sorted(os.listdir(_servers(where)))
        ]
    return []


def watch(where: Place, server: Server) -> None:
    os.makedirs(_servers(where), 0o700, exist_ok=True)
    name = quote(os.path.realpath(server.socket), safe="", errors="surrogateescape")
    os.close(os.open(f"{_servers(where)}/{name}", os.O_CREAT | os.O_WRONLY, 0o600))


def panes(office: Office) -> list[Pane]:
    return [pane for server in servers(office.place) for pane in roster.roster(server, office.place.home)]


def cast_of(office: Office) -> Cast:
    chart = office.trusted

    @cache
    def cast(team: str) -> dict[str, Node]:
        here = (node for node in chart.agents(team) if is_local(office.store, chart, node))
        return {node.name: node for node in here if not node.profile.a2a_url}

    return cast


@contextmanager
def locked(office: Office) -> Iterator[None]:
    """Held from a look at tmux until what was seen is stored, so that no older look overwrites a newer."""
    lock = office.store.folder.open("locks/panes", os.O_RDWR | os.O_CREAT)
    before = _holding.set(True)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
    finally:
        _holding.reset(before)
        os.close(lock)


def settle(office: Office, seen: Sequence[Pane] | None = None, by: Actor | None = None) -> Seating:
    """Bind whatever can be bound by its title, and store the result. Hold the lock."""
    seen, cast = panes(office) if seen is None else seen, cast_of(office)
    for pane in list(seating.newcomers(seen, cast)) if office.place.user_level else ():
        seen = _claim(office, pane, seen)
    plan = seating.seat(seen, office.place.home, cast, office.chart)
    for address, pane in plan.seats.items():
        if pane.pin != (pin := pin_for(office, address)):
            Server(pane.socket).run(*roster.pinning(pane.id, pin))
    _record(office, plan, by or postman_itself())
    _forget_former_members(office, cast)
    return plan


def serve(office: Office, session: str | None, team: str | None) -> Seating:
    """Make a team of the named session, or of the caller's."""
    server, here = Server(), place.own_pane()
    if session or here or office.place.user_level:
        watch(office.place, server)
    with locked(office):
        seen = panes(office)
        if session:
            seen = _claim(office, _in_session(server, seen, session), seen, team)
        elif own := next((pane for pane in seen if pane.where == here), None):
            seen = _claim(office, own, seen, team) if team or not office.place.user_level else seen
        return settle(office, seen, office.anyone)


def bind(office: Office, name: str, pane_id: str | None, team: str | None) -> tuple[Address, Pane]:
    """Pin a pane, the caller's own unless one is named. A pane that had the role loses it.

    `human` has no panes, so a pane that is bound to it is only freed of its role.
    """
    server, here = Server(), place.own_pane()
    if not (wanted := pane_id or (here and here[1])):
        raise BadInput(
            "no_pane", "this is not a tmux pane; run it inside one, or name one with `bind --pane ID`"
        )
    watch(office.place, server)
    with locked(office):
        seen = panes(office)
        pane = _with_id(server, seen, wanted)
        own_team = pane.pin.team if pane.pin and pane.pin.home == office.place.home else ""
        team = team or own_team or seating.team_for(pane, seen, office.place.home, office.place.user_level)
        if (address := parse(name, team)).node == "human":
            server.run(*roster.unpinning(pane.id))
            place.pin(pane.server, pane.id, None)
            settle(office, by=office.anyone)
            return address, pane
        seats = seating.seat([each for each in seen if each.pin], office.place.home, cast_of(office)).seats
        address = _place_for(office, name, team, pane, seats)
        if (former := seats.get(address)) and former != pane:
            Server(former.socket).run(*roster.unpinning(former.id))
        server.run(*roster.pinning(pane.id, pin_for(office, address)))
        if not pane.team:
            _claim(office, pane, seen, address.team)
        settle(office, by=office.anyone)
    return address, pane


def adopt(office: Office, server: str, pane_id: str) -> Address | None:
    """Who a pane is, by its pin or title, when the store does not say. It is bound, if that can be done."""
    if _holding.get():  # `start` or `bind` is about to say, and asks who its caller is only for the journal
        return None
    with suppress(MachineFault, OSError):  # a sandbox may allow none of this
        watch(office.place, Server())
        with locked(office):
            seen = panes(office)
            for pane in (each for each in seen if each.where == (server, pane_id)):
                if pane.pin and pane.pin.home != office.place.home:
                    return None
                seats = settle(office, seen if pane.pin else _claim(office, pane, seen)).seats
                found = [address for address, each in seats.items() if each.where == (server, pane_id)]
                return found[0] if found else pane.pin and parse(pane.pin.name, pane.pin.team)
    return None


def announce_change(office: Office) -> None:
    office.store.remember(CHANGED, new_id(""))
    office.store.afterwards(office.store.folder.ring)


def pin_for(office: Office, address: Address) -> Pin:
    return Pin(office.place.chart, office.place.home, address.team, address.label(address.team))


def _claim(office: Office, pane: Pane, seen: Sequence[Pane], team: str | None = None) -> list[Pane]:
    """Mark the pane's session as a team's, and return the panes as they then stand."""
    home = office.place.home
    if team and pane.team not in ("", team):
        raise BadInput("other_team", f"the session {pane.session_name} is already team {pane.team}")
    team = team or seating.team_for(pane, seen, home, office.place.user_level)
    if not pane.team:
        Server(pane.socket).run(roster.claiming(pane.session, home, team))
    same = (pane.server, pane.session)
    return [each._replace(team=team) if (each.server, each.session) == same else each for each in seen]


def _record(office: Office, plan: Seating, by: Actor) -> None:
    store = office.store
    had = {each.address: (each.server, each.pane) for each in members.everyone(store) if each.pane}
    has = {address: pane.where for address, pane in plan.seats.items()}
    teams = {pane.team for pane in plan.panes if pane.team} | {address.team for address in has}
    if had == has and teams <= set(members.teams(store)):
        return
    for where in set(had.values()) - set(has.values()):
        if not any(pane.where == where and pane.pin for pane in plan.panes):
            place.pin(*where, None)
    with store.transaction():
        for team in teams:
            members.add_team(store, team)
        for address in sorted(had.keys() | has.keys()):
            if had.get(address) != has.get(address):
                _move(office, by, address, *has.get(address, ("", "")))
        announce_change(office)


def _forget_former_members(office: Office, cast: Cast) -> None:
    """A node's `count` has changed, so it has no such member any more."""
    for row in members.everyone(office.store):
        node = cast(row.address.team).get(row.address.node)
        if node and row.address not in seating.places(row.address.team, node):
            members.remove(office.store, row.address)


def _move(office: Office, by: Actor, address: Address, server: str, pane: str) -> None:
    state = "paused" if pauses.paused(office.store, address) else "starting" if pane else "no_pane"
    members.update(office.store, address, server=server, pane=pane, state=state, detail="")
    event = "bound" if pane else "unbound"
    journal.record(office.store, by, event, node=address.node, member=address.label(""), pane=pane)
    if pane:
        place.pin(server, pane, office.place)


def _place_for(office: Office, name: str, team: str, pane: Pane, seats: dict[Address, Pane]) -> Address:
    cast, wanted = cast_of(office), parse(name, team)
    named = seating.choices(name, wanted.team, cast)
    if not named:
        raise no_such_member(office, wanted)
    own = [each for each in named if seats.get(each) == pane]
    free = own or [each for each in named if each not in seats]
    if not free and len(named) > 1:
        raise BadInput(
            "pool_full", f"all {len(named)} members of {wanted.node} have panes; name one, as {wanted.node}#1"
        )
    return (free or named)[0]


def no_such_member(office: Office, wanted: Address) -> Refused:
    node, known = office.chart.node(wanted.team, wanted.node), list(cast_of(office)(wanted.team))
    if node and wanted.node in known:
        return Refused(
            "unknown_node", f"{node.name} has no member {wanted.member}; its count is {node.profile.size}"
        )
    if node and node.profile.archived:
        return archived_refusal(node.name)
    if node:
        return Refused("unknown_node", f"{node.name} has no pane on this host; these do: {', '.join(known)}")
    guess = nearest(wanted.node, known)
    advice = f"did you mean {guess}?" if guess else f"the nodes are {one_line(', '.join(known))}"
    return Refused("unknown_node", f"there is no node {one_line(wanted.node, 70)}; {advice}")


def _on(server: Server, seen: Sequence[Pane]) -> list[Pane]:
    return [pane for pane in seen if os.path.realpath(pane.socket) == os.path.realpath(server.socket)]


def _with_id(server: Server, seen: Sequence[Pane], id: str) -> Pane:
    for pane in _on(server, seen):
        if pane.id in (id, f"%{id}"):
            return pane
    raise BadInput(
        "unknown_pane", f"tmux has no pane {one_line(id, 40)}; `tmux list-panes -a` shows ids such as %3"
    )


def _in_session(server: Server, seen: Sequence[Pane], name: str) -> Pane:
    here = _on(server, seen)
    for pane in here:
        if name in (pane.session_name, pane.session):
            return pane
    known = ", ".join(dict.fromkeys(pane.session_name for pane in here))
    advice = f"it has {one_line(known)}" if known else "it is not running"
    raise BadInput("unknown_session", f"tmux has no session {one_line(name, 70)}; {advice}")


def _servers(where: Place) -> str:
    return f"{where.private}/servers/{office_key(where.home)}"
