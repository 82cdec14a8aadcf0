"""Which of the chart's hosts this machine is. It is kept in the store, so that every shell agrees."""

from postman.errors import BadInput
from postman.mail import exits
from postman.office.office import Office
from postman.store import journal, locks, outbox, problems
from postman.text import one_line


def choose(office: Office, name: str) -> None:
    store, known = office.store, exits.hosts(office.chart)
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
        journal.record(store, office.anyone, "host_named", host=name)


def write_down(office: Office) -> None:
    """A shell may lack POSTMAN_HOST, and a hostname may change."""
    name = exits.this_host(office.store)
    if not office.store.recall("host") and name in exits.hosts(office.chart):
        office.store.remember("host", name)
