"""`@parent` and `@child/LABEL`: addresses in the tree of teams that postman.toml's `workspace_tree` lists."""

from __future__ import annotations

from postman.errors import Refused

TYPE_CHECKING = False
if TYPE_CHECKING:
    from postman.chart.model import Chart, Workspace


def spelled_out(chart: Chart, team: str, address: str) -> str:
    """`team:node` for a relative's address, as `team` sees it. Any other address comes back as it is."""
    kind, *path = address.lower().split("/")
    if kind not in ("@parent", "@child") or (not path and kind[1:] in chart.groups):
        return address
    tree = chart.settings.tree
    if kind == "@parent":
        parents = [own.parent for own in tree if own.team == team]
        found = [other for other in tree if other.team in parents]
    else:
        label = path.pop(0) if path else None
        found = [
            other for other in tree if other.parent == team and label in (other.team, other.label, other.id)
        ]
    if len(found) != 1 or len(path) > 1:
        raise Refused("unknown_node", f"{address} names no one team; {_known(chart, team)}")
    if not (node := path[0] if path else found[0].representative):
        fix = f"write {address}/NODE, or set its `representative`"
        raise Refused("unknown_node", f"{address} is the team {found[0].team}, not a node; {fix}")
    return f"{found[0].team}:{node}"


def _known(chart: Chart, team: str) -> str:
    addresses = [address for other in chart.settings.tree if (address := _address(other, team))]
    if not addresses:
        return f"postman.toml's `workspace_tree` gives the team {team} no parent or child"
    return f"the team {team} has {', '.join(addresses)}"


def _address(other: Workspace, team: str) -> str:
    if other.team == team:
        return "@parent" if other.parent else ""
    return f"@child/{other.label or other.team}" if other.parent == team else ""
