from postman.cli.call import Call
from postman.cli.verb import verb
from postman.text import counted


@verb("Running")
def down(call: Call) -> None:
    """End what `up` made for this team. Mail, worktrees and your own panes stay."""
    import signal

    from postman.cli.running import DAEMON_BY_UP
    from postman.daemon import control
    from postman.office.teams import opening

    office = call.office
    hangup = signal.signal(signal.SIGHUP, signal.SIG_IGN)  # this may be one of the panes
    try:
        closed, left = opening.down(office)
        ours = not left and office.store.recall(DAEMON_BY_UP)
        stopped = bool(ours) and control.stop(office.store.folder)
        if ours:
            office.store.remember(DAEMON_BY_UP, None)
    finally:
        signal.signal(signal.SIGHUP, hangup)
    also = ", and stopped the daemon" if stopped else ""
    lines = [f"closed {counted(len(closed), 'pane')} of team {office.team}{also}"]
    if control.running(office.store.folder):
        why = f", for {counted(left, 'other pane')}" if left else ""
        lines.append(f"the daemon keeps running{why}; `postman stop` ends it")
    ids = [pane.id for pane in closed]
    call.result({"team": office.team, "closed": ids, "daemon_stopped": stopped}, "\n".join(lines))
