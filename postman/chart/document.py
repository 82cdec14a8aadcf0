"""postman.md to a `Chart`. Nothing here raises on bad content: every fault is one of the chart's problems."""

from __future__ import annotations

import os
from collections.abc import Mapping

from postman.chart import settings
from postman.chart.contracts import Contracts
from postman.chart.fields import MOST_PROBLEMS, Fields
from postman.chart.lint import lint
from postman.chart.mermaid import Flowchart, parse
from postman.chart.model import Chart, Node, Problem
from postman.chart.outline import RESERVED, Outline, canonical
from postman.chart.source import TOO_LARGE, Unreadable, read_source
from postman.chart.yaml_text import MOST_BYTES

_NO_FLOWCHART = (
    "there is no flowchart; under ## `edges`, add a ```mermaid fence with `graph LR` and lines like `a --- b`"
)


def compile_chart(path: str) -> Chart:
    path = os.path.abspath(path)
    try:
        return compile_text(read_source(path), path)
    except Unreadable as fault:
        return _refused(path, Problem("error", fault.line, fault.message))


def compile_text(text: str, path: str = "postman.md") -> Chart:
    """The chart that `path` would give if it held `text`."""
    if len(text.encode(errors="replace")) > MOST_BYTES:
        return _refused(path, Problem("error", 0, TOO_LARGE))
    outline = Outline(text)
    contracts = Contracts(outline)
    problems = outline.problems
    front = contracts.front_matter().expect(settings.KEYS)
    fence = outline.diagram()
    drawing = parse(fence.source, fence.first_line) if fence else parse("graph LR", 0)
    line = fence.span.start + 1 if fence else 0
    problems += drawing.problems
    sound = bool(drawing.nodes) and not any(problem.level == "error" for problem in drawing.problems)
    if not drawing.nodes and not any(problem.level == "error" for problem in drawing.problems):
        empty = "the flowchart has no nodes; add a line like `a --- b`"
        problems.append(Problem("error", line, empty if fence else _NO_FLOWCHART))

    chart = _drawn(path, drawing)
    sections = contracts.named_sections(settings.names_in(chart), lint=sound)
    written = {name: contracts.node(section) for name, section in sections.items() if name not in RESERVED}
    chart = chart._replace(
        nodes=_nodes(chart, written, _entries(front, chart, drawing), problems),
        common=contracts.prose(sections.get("common_template")),
        footer=contracts.prose(sections.get("message_footer")),
    )
    approvers = {name: drawing.nodes[name] for name in _marked(drawing, "command_approver_node")}
    chart = chart._replace(settings=settings.read_settings(front, chart, approvers))
    if sound:
        problems += lint(chart, line)
    return chart._replace(problems=_in_order(problems))


def _refused(path: str, problem: Problem) -> Chart:
    return Chart(path, {}, {}, problems=[problem], sources=[path])


def _drawn(path: str, drawing: Flowchart) -> Chart:
    order = {name: index for index, name in enumerate(drawing.nodes)}
    routes: dict[str, list[str]] = {name: [] for name in order}
    for sender, recipient in sorted(drawing.routes, key=lambda route: order[route[1]]):
        routes[sender].append(recipient)
    nodes = {name: Node(name, line=line) for name, line in drawing.nodes.items()}
    return Chart(path, nodes, routes, drawing.groups, sources=[path])


def _marked(drawing: Flowchart, *classes: str) -> list[str]:
    return [
        name
        for name in drawing.nodes
        if any(mark.lower() in classes for mark in drawing.classes.get(name, ()))
    ]


def _entries(front: Fields, chart: Chart, drawing: Flowchart) -> set[str]:
    known = settings.names_in(chart)
    named = {
        name
        for name in map(canonical, front.texts("ui_node"))
        if settings.check_node(front, "ui_node", name, known)
    }
    return {*named, *_marked(drawing, "ui_node", "entry")}


def _nodes(
    chart: Chart, written: Mapping[str, Node], entries: set[str], problems: list[Problem]
) -> dict[str, Node]:
    """Each drawn node with its section. `team:node` has that of `node`, unless it has one of its own."""
    nodes = {}
    room = 8 * MOST_BYTES
    for name, drawn in chart.nodes.items():
        bare = name.rpartition(":")[2]
        if bare in RESERVED:
            problems.append(Problem("error", drawn.line, f"`{bare}` is a section's name; rename the node"))
        node = written.get(name) or written.get(bare) or drawn
        if name != bare and (room := room - len(repr(node))) < 0:
            message = "`team:node` names repeat their contracts past the limit of 16 MiB; draw fewer"
            problems.append(Problem("error", drawn.line, message))
            break
        nodes[name] = node._replace(name=name, line=drawn.line, entry=name in entries or bare in entries)
    return {**chart.nodes, **nodes}


def _in_order(problems: list[Problem]) -> list[Problem]:
    """By file and line, each once. Of too many, the errors are kept first."""
    unique = sorted(dict.fromkeys(problems), key=lambda problem: problem.level != "error")
    shown = sorted(unique[:MOST_PROBLEMS], key=lambda problem: (problem.file, problem.line))
    if len(unique) >= MOST_PROBLEMS:
        shown.append(Problem("warning", 0, f"only the first {MOST_PROBLEMS} problems are listed"))
    return shown
