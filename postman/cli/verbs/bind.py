import os

from postman.cli.call import Call
from postman.cli.verb import Flag, verb


@verb(
    "Running",
    Flag("node", "The node, a pool's member such as worker#2, or human for no role.", required=True),
    Flag("--pane", "A pane's id, such as %3, in place of this pane.", "ID"),
)
def bind(call: Call, node: str, pane: str | None) -> None:
    """Pin a pane to a node, whatever its title says."""
    from postman.cli import running
    from postman.office.teams import binding

    member, bound = binding.bind(call.office, node, pane, running.named_team(call))
    data = running.described(member, bound)
    if not pane and os.environ.get("POSTMAN_NODE", data["name"]) != data["name"]:
        call.warn("POSTMAN_NODE is set here and comes before the pin; run `unset POSTMAN_NODE`")
    role = "has no role now" if member.node == "human" else f"is {data['name']}, in team {member.team}"
    call.result(data, f"pane {bound.id} {role}")
