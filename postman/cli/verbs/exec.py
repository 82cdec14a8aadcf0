from postman.cli.call import Call, note
from postman.cli.verb import AS, CONFIG, HOME, TEAM, Flag, verb


@verb(
    "Running",
    Flag("node", "The node, or a member of a pool such as worker#2.", required=True),
    Flag("--agent", "claude, codex, gemini or opencode, unless the profile says.", "NAME"),
    Flag("--fresh", "Begin a new conversation, in place of resuming the last."),
    common=(CONFIG, HOME, TEAM, AS),
)
def exec_(call: Call, node: str, agent: str | None, fresh: bool) -> None:
    """Pin this pane to a node, and start its agent here as `up` would."""
    from postman.cli import running
    from postman.office import caller
    from postman.office.teams import binding, opening
    from postman.store.address import parse

    office = call.office
    member = caller.in_own_pane(office)
    if parse(node, office.team).node == "human":
        raise binding.no_such_member(office, parse(node, office.team))
    if not member or member != parse(node, office.team):
        member, _ = binding.bind(office, node, None, running.named_team(call))
    opening.require_trust(office, member)
    note(f"starting {member.label(member.team)}")  # tmux scrolls a dead pane's first line out of sight
    opening.become(office, member, agent or "", fresh)
