import os

from postman.cli.call import Call
from postman.cli.verb import Flag, verb


@verb(
    "Running",
    Flag("node", "The node, or a member of a pool such as worker#2.", required=True),
    Flag("--pane", "A pane's id, such as %3, in place of this pane.", "ID"),
)
def bind(call: Call, node: str, pane: str | None) -> None:
    """Pin a pane to a node, whatever its title says."""
    from postman.cli import running
    from postman.office import binding

    member, bound = binding.bind(call.office, node, pane, running.named_team(call))
    data = running.described(member, bound)
    if not pane and os.environ.get("POSTMAN_NODE", data["name"]) != data["name"]:
        call.warn("POSTMAN_NODE is set here and comes before the pin; run `unset POSTMAN_NODE`")
    call.result(data, f"pane {bound.id} is {data['name']}, in team {member.team}")
