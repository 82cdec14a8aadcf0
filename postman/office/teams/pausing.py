"""Pausing stops the spending and keeps every context."""

from postman.office.office import Office
from postman.office.teams import binding, seating
from postman.office.timers import standstill
from postman.store import journal, members, pauses
from postman.store.address import Address, parse


def pause(office: Office, name: str | None) -> list[str]:
    """Pause a node, or the whole team. Returns the names of the nodes that this concerns."""
    store = office.store
    target, crew = _target(office, name)
    with store.transaction():
        pauses.add(store, target, store.now())
        for member in crew:
            members.update(store, member, state="paused", detail="")
        journal.record(store, office.anyone, "paused", node=target.node, team=target.team)
    return list(dict.fromkeys(member.node for member in crew))


def resume(office: Office, name: str | None) -> list[str]:
    """Undo a pause, and try a limited agent again at once. Returns the nodes that had been stopped."""
    store = office.store
    target, crew = _target(office, name)
    team = Address(target.team, pauses.WHOLE_TEAM)
    with store.transaction():
        standstill.settle(store)  # notes the pause, which a daemon may never have seen
        before = pauses.everyone(store)
        for each in before:
            if each.team == target.team and (target == team or each in (target, team)):
                pauses.remove(store, each)
        for node in office.chart.agents(team.team) if target != team and team in before else ():
            if node.name != target.node:  # the rest of a paused team stays paused
                pauses.add(store, Address(team.team, node.name), before[team])
        rows = [members.get(store, each) or members.Member(each) for each in crew]
        stopped = [row for row in rows if pauses.covers(before, row.address) or row.state == "limited"]
        for row in stopped:
            members.update(store, row.address, state="unknown" if row.pane else "no_pane", carry_on=True)
        standstill.settle(store)
        journal.record(store, office.anyone, "resumed", node=target.node, team=target.team)
    return list(dict.fromkeys(row.address.node for row in stopped))


def _target(office: Office, name: str | None) -> tuple[Address, list[Address]]:
    target = parse(name, office.team).whole if name else Address(office.team, pauses.WHOLE_TEAM)
    nodes = binding.cast_of(office)(target.team)
    if name and target.node not in nodes:
        raise binding.no_such_member(office, target)
    chosen = [nodes[target.node]] if name else nodes.values()
    return target, [member for node in chosen for member in seating.places(target.team, node)]
