"""Which pane plays which member, and which session is which team. These are pure decisions."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count

from postman.chart.model import Chart, Node
from postman.office.caller import team_for_session
from postman.panes.roster import Pane
from postman.store.address import MAIN, Address, parse
from postman.store.problems import Trouble
from postman.text import nearest, one_line

Cast = Callable[[str], Mapping[str, Node]]  # a team's nodes that have their panes on this host


@dataclass
class Seating:
    panes: Sequence[Pane]
    seats: dict[Address, Pane] = field(default_factory=dict)
    unbound: list[tuple[Pane, str]] = field(default_factory=list)  # in a team's session, and why
    troubles: list[Trouble] = field(default_factory=list)


def places(team: str, node: Node) -> list[Address]:
    size = node.profile.size
    return [Address(team, node.name, number) for number in (range(1, size + 1) if size > 1 else [0])]


def choices(name: str, team: str, cast: Cast) -> list[Address]:
    """The members that a title or a typed name may mean."""
    wanted = parse(name, team)
    node = cast(team).get(wanted.node) if wanted.team == team else None
    return [each for each in places(team, node) if wanted.member in (0, each.member or 1)] if node else []


def seat(panes: Sequence[Pane], home: str, cast: Cast, chart: Chart | None = None) -> Seating:
    """Pins hold. Any other pane in a team's session takes the first free place that its title names."""
    seating = Seating(panes)
    for pane in sorted(panes, key=lambda pane: (not pane.pin, int(pane.id[1:]))):
        if pane.pin and pane.pin.home == home:
            _by_pin(seating, pane, pane.pin.team, pane.pin.name, cast, chart)
        elif pane.pin and pane.team:
            seating.unbound.append((pane, f"it belongs to {pane.pin.chart}"))
        elif pane.team:
            _by_title(seating, pane, cast)
    return seating


def team_for(pane: Pane, panes: Sequence[Pane], home: str, user_level: bool) -> str:
    """The team of the pane's session, or the one that it would become."""
    if pane.team:
        return pane.team
    elsewhere = [each for each in panes if (each.server, each.session) != (pane.server, pane.session)]
    taken = {each.pin.team for each in elsewhere if each.pin and each.pin.home == home}
    if not user_level and MAIN not in taken:
        return MAIN
    return _free(team_for_session(pane.session_name), taken | {each.team for each in elsewhere})


def newcomers(panes: Sequence[Pane], cast: Cast) -> Iterator[Pane]:
    """Under a user-level chart: a pane from each session that has a matching title and is no team yet."""
    seen = set()
    for pane in panes:
        new = not (pane.team or pane.pin) and pane.title and (pane.server, pane.session) not in seen
        if new and choices(pane.title, team_for_session(pane.session_name), cast):
            seen.add((pane.server, pane.session))
            yield pane


def _by_pin(seating: Seating, pane: Pane, team: str, name: str, cast: Cast, chart: Chart | None) -> None:
    address = next((each for each in choices(name, team, cast) if each not in seating.seats), None)
    if not address:
        node = parse(name, team).node
        drawn, way_on = chart and chart.node(team, node), f"bind NODE --pane {pane.id}"
        lack = "has no pane on this host" if drawn else "is not in the chart"
        if node in cast(team):
            lack = "has no place left for it"
        elif drawn and drawn.profile.archived:
            lack, way_on = "is archived", f"agent restore {node}"
        why = f"it is pinned to {name}, and {node} {lack}"
        seating.unbound.append((pane, why))
        mend = f"close it, or run `postman {way_on}`"
        seating.troubles.append(Trouble("unbound", f"pane {pane.id} is not served: {why}; {mend}", team))
        return
    seating.seats[address] = pane
    named = choices(pane.title, team, cast)
    if named and named[0].node != address.node:
        other = named[0].node
        mend = f"`postman bind {other} --pane {pane.id}` changes its role"
        seating.troubles.append(
            Trouble("title", f"pane {pane.id} is {name}, but its title says {other}; {mend}", team)
        )


def _by_title(seating: Seating, pane: Pane, cast: Cast) -> None:
    named = choices(pane.title, pane.team, cast)
    if address := next((each for each in named if each not in seating.seats), None):
        seating.seats[address] = pane
    elif named:
        why = f"{named[0].node} already has pane {', '.join(seating.seats[each].id for each in named)}"
        seating.unbound.append((pane, why))
        mend = f"retitle it, or run `postman bind {named[0].node} --pane {pane.id}`"
        seating.troubles.append(Trouble("unbound", f"pane {pane.id} is not served: {why}; {mend}", pane.team))
    elif pane.title:
        guess = nearest(pane.title.lower(), cast(pane.team))
        why = f"its title, {one_line(pane.title, 30)}, names no node here"
        seating.unbound.append((pane, why + (f"; did you mean {guess}?" if guess else "")))
    else:
        seating.unbound.append((pane, "it has no title"))


def _free(name: str, taken: Collection[str]) -> str:
    return next(each for n in count(1) if (each := name if n == 1 else f"{name}-{n}") not in taken)
