from postman.cli.call import Call
from postman.cli.verb import Flag, verb
from postman.errors import BadInput
from postman.mail import exits
from postman.store import journal, locks, outbox, problems
from postman.text import one_line


@verb("Running", Flag("name", "One of the chart's hosts.", "NAME"))
def host(call: Call, name: str | None) -> None:
    """Show which of the chart's hosts this machine is, or say which."""
    office = call.office
    if not exits.hosts(office.chart):
        raise BadInput("one_host", "this chart runs on one machine; docs/hosts.md shows how to span several")
    if name:
        _rename(call, name.strip().lower())
    here = exits.known_host(office.store, office.chart)
    agents = office.chart.agents(office.team)
    nodes = [node.name for node in agents if exits.is_local(office.store, office.chart, node)]
    call.result({"host": here, "nodes": nodes}, f"this is {here}, which runs {', '.join(nodes) or 'no node'}")


def _rename(call: Call, name: str) -> None:
    store, known = call.office.store, exits.hosts(call.office.chart)
    if name not in known:
        hosts = ", ".join(known[:12])
        raise BadInput("unknown_host", f"the chart has no host {one_line(name, 70)}; its hosts are {hosts}")
    before = exits.this_host(store)
    if before in known and before != name and locks.held(store.folder, locks.DAEMON):
        raise BadInput("daemon_running", f"the daemon is running as {before}; run `postman stop` first")
    with store.transaction():
        if outbox.waiting(store, exits.RELAY, name):
            raise BadInput(
                "mail_for_host",
                f"this store holds mail for {name} and so cannot become it; use a new state folder",
            )
        store.remember("host", name)
        if name != before:
            problems.report(store, "host")
        journal.record(store, call.office.anyone, "host_named", host=name)
