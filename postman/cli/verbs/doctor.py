from postman.cli.call import NEEDS_ATTENTION, Call
from postman.cli.verb import Flag, verb

STYLES = {"ok": "green", "fixed": "green", "warning": "yellow", "error": "red"}


@verb("Upkeep", Flag("--fix", "Mend what is safe to mend: copies, permissions, a daemon that died."))
def doctor(call: Call, fix: bool) -> int:
    """Check tmux, chart, store, daemon, titles, agents, hooks and sandbox access. Exits 5 on an error."""
    from rich.table import Table

    from postman.cli import screen
    from postman.cli.checkup import examine

    checks = []
    for name, finding in examine(lambda: call.place, lambda: call.office):
        if fix and finding.mend:
            finding.mend()
            finding = finding._replace(level="fixed", fix="")
        checks.append({"check": name, "level": finding.level, "message": finding.message, "fix": finding.fix})
    ok = all(each["level"] != "error" for each in checks)
    if call.json:
        call.result({"ok": ok, "checks": checks}, "")
    else:
        grid = Table.grid(padding=(0, 2))
        for _ in range(3):
            grid.add_column(overflow="fold")
        for each in checks:
            words = screen.text(each["message"]) + screen.text(
                each["fix"] and f"\nfix: {each['fix']}", "bold"
            )
            grid.add_row(each["check"], screen.text(each["level"], STYLES[each["level"]]), words)
        screen.show(grid)
    return 0 if ok else NEEDS_ATTENTION
