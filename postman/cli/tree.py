"""The chart as a tree, for `graph --tree` and `top`. Routes that a tree cannot hold are listed beside it."""

from collections import defaultdict
from typing import NamedTuple

from postman.chart.model import Chart
from postman.mail import routes
from postman.store.address import Address

DEEPEST = 8  # a long pipeline would otherwise walk off the screen


class Branch(NamedTuple):
    lead: str  # the lines before its name
    name: str
    under: str  # the lines before anything listed under it
    others: list[str]  # those that it may also write to


def contacts(chart: Chart, team: str) -> dict[str, list[str]]:
    """Whom each of the team's agents may write to, as drawn."""
    return {
        node.name: [
            each.label(team)
            for each in routes.contacts(chart, Address(team, node.name))
            if chart.node(each.team, each.node)
        ]
        for node in chart.agents(team)
    }


def branches(chart: Chart, team: str) -> list[Branch]:
    """Each agent once, as near to an entry as it can be."""
    reach = contacts(chart, team)
    entries = [node.name for node in chart.agents(team) if node.entry]
    parents = _parents(reach, entries)
    children = defaultdict(list)
    for name, parent in parents.items():
        children[parent].append(name)
    found = []
    stack = [(name, "", "") for name in reversed(children[""])]
    while stack:
        name, lead, indent = stack.pop()
        own = children[name]
        others = [each for each in reach[name] if each != parents[name] and parents.get(each) != name]
        found.append(Branch(lead, name, indent + ("│  " if own else "   "), others))
        indent = indent[: 3 * DEEPEST]
        for child in reversed(own):
            fork, below = ("└", "   ") if child == own[-1] else ("├", "│  ")
            stack.append((child, f"{indent}{fork}{'─' if name in reach[child] else '>'} ", indent + below))
    return found


def _parents(reach: dict[str, list[str]], entries: list[str]) -> dict[str, str]:
    parents: dict[str, str] = {}
    for roots in (entries, *([name] for name in reach)):
        queue = [name for name in roots if name not in parents]
        parents |= dict.fromkeys(queue, "")
        for name in queue:
            fresh = [each for each in reach[name] if each in reach and each not in parents]
            parents |= dict.fromkeys(fresh, name)
            queue += fresh
    return parents
