from postman.cli.call import Call
from postman.cli.verb import Flag, verb


@verb(
    "Running",
    Flag("--foreground", "Stay in this terminal; Ctrl-C stops it."),
    Flag("--session", "The tmux session to serve, in place of this one.", "NAME"),
)
def start(call: Call, foreground: bool, session: str | None) -> None:
    """Start the daemon alone, for panes that you made yourself.

    A pane whose title is a node's name is bound to that node.
    """
    from postman.cli import running
    from postman.daemon import control
    from postman.daemon.serve import serve
    from postman.office.teams import binding

    office = call.office
    plan = binding.serve(office, session, running.named_team(call))
    if foreground:
        serve(office.place, on_ready=lambda: running.report_start(call, plan, started=True))
    else:
        running.report_start(call, plan, control.start(office))
