"""The nodes, routes and groups in what npm's `mermaid` draws. It shares no code with our parser."""

import json
import subprocess
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent
INSTALLED = HERE.parents[1] / ".cache" / "mermaid"


class Picture(NamedTuple):
    nodes: list[str]
    routes: set[tuple[str, str]]
    groups: list[list[str]]


def draw(sources):
    """For each source its Picture, or Mermaid's reason for drawing none."""
    assert (INSTALLED / "node_modules").is_dir(), "run `make test-mermaid`, which installs Mermaid"
    command = ["node", HERE / "draw.mjs", INSTALLED]
    done = subprocess.run(command, input=json.dumps(sources).encode(), stdout=subprocess.PIPE, check=True)
    return [model.get("error") or picture(model) for model in json.loads(done.stdout)]


def picture(model):
    subgraphs = dict(model["subgraphs"])
    drawn = {*model["vertices"], *subgraphs}  # a subgraph's list also holds the text of an accTitle in it

    def reach(name, above=()):
        if name not in subgraphs:
            return {name.lower()} if name in drawn else set()
        return {
            node for inner in subgraphs[name] if inner not in above for node in reach(inner, (*above, name))
        }

    routes = set()
    for start, end, kind, stroke in model["edges"]:
        if "INVALID" in (kind, stroke):
            return "a link's two halves disagree"
        pairs = {(a, b) for a in reach(start) for b in reach(end) if a != b or start == end not in subgraphs}
        if stroke != "invisible":
            routes |= pairs
            if kind == "arrow_open" or kind.startswith("double"):
                routes |= {(b, a) for a, b in pairs}
    nodes = [name.lower() for name in model["vertices"] if name not in subgraphs]
    return Picture(nodes, routes, sorted(sorted(reach(name)) for name in subgraphs))


def ours(flowchart):
    return Picture(list(flowchart.nodes), flowchart.routes, sorted(map(sorted, flowchart.groups.values())))
