"""Warnings about a chart that works, but probably not as its author hopes."""

from __future__ import annotations

import re
from collections import defaultdict

from postman.chart import placeholders
from postman.chart.fields import suggestion
from postman.chart.model import OUTSIDE, Chart, Node, Problem, bare_name


def lint(chart: Chart, line: int) -> list[Problem]:
    """`line` is the flowchart's."""
    agents = [node for node in chart.nodes.values() if bare_name(node.name) not in OUTSIDE]
    agents = [node for node in agents if not node.profile.archived]
    found = []
    if agents and not chart.entries:
        fix = f"add `class {agents[0].name} entry` to the flowchart"
        found.append(Problem("warning", line, f"no node is the entry, which faces people; {fix}"))
    for node in agents:
        if not (node.role or node.contract or node.profile.a2a_url):
            message = (
                f"`{node.name}` has no contract; write one under the heading ## `{bare_name(node.name)}`"
            )
            found.append(Problem("warning", node.line, message))
    for node in _unreachable(chart, agents):
        message = f"`{node.name}` is unreachable: no route leads to it from the entry; draw a link to it"
        found.append(Problem("warning", node.line, message))
    if "all" in chart.groups:
        found.append(
            Problem("warning", line, "@all means all of a sender's contacts; rename the subgraph `all`")
        )
    return found


def lint_footer(chart: Chart, line: int) -> list[Problem]:
    unknown = set(re.findall(r"(?<!\$)\{([a-z_]{1,40})\}", chart.footer)) - set(placeholders.NAMES)
    found = []
    for name in sorted(unknown)[:20]:
        fix = suggestion(name, placeholders.NAMES, "remove it")
        found.append(Problem("warning", line, f"`{{{name}}}` in the footer has no effect here; {fix}"))
    return found


def _unreachable(chart: Chart, agents: list[Node]) -> list[Node]:
    """Nodes that no mail can reach from where mail starts: entries, doors, cron and approvals."""
    if not (chart.entries or agents[1:]):
        return []
    onward: dict[str, set[str]] = defaultdict(set)
    for sender, recipients in chart.routes.items():
        if not chart.nodes[sender].profile.archived:
            onward[bare_name(sender)].update(map(bare_name, recipients))
    # With no entry, any node that can write may become it.
    waiting = [*(chart.entries or filter(onward.get, onward)), *OUTSIDE, chart.settings.approver]
    for address in {address for job in chart.settings.cron for address in job.to.split(",")}:
        waiting += chart.groups.get(address[1:], ()) if address[:1] == "@" else [address.partition("#")[0]]
    reached = set()
    while waiting:
        name = bare_name(waiting.pop())
        if name not in reached:
            reached.add(name)
            waiting += onward[name]
    return [node for node in agents if bare_name(node.name) not in reached]
