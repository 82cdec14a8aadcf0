from postman.cli.call import Call
from postman.cli.verb import Flag, verb


@verb(
    "Running",
    Flag("--agent", "claude, codex, gemini or opencode, for nodes whose profile names none.", "NAME"),
    Flag("--detach", "Do not attach or switch to the session.", short="-d"),
    Flag("--fresh", "Begin new conversations, in place of resuming the last ones."),
)
def up(call: Call, agent: str | None, detach: bool, fresh: bool) -> None:
    """Open the team's panes, and start its agents and the daemon. Run it again to mend what is missing."""
    from postman.cli import running
    from postman.daemon import control
    from postman.office.teams import opening

    office = call.office
    running.offer_trust(call)
    old_work = running.count_work(office)  # before a woken agent reads any of it
    opened = opening.up(office, agent or "", fresh, running.window_size())
    if control.start(office):
        office.store.remember(running.DAEMON_BY_UP, 1)
    running.wait_for_agents(office, opened)
    joining = not detach and not call.json and running.can_join(opened)
    headline = running.report_up(call, opened, old_work, joining)
    running.select_entry(office, opened)
    if joining:
        running.join(call, opened, headline)
