from postman.cli.call import Call
from postman.cli.verb import Flag, verb
from postman.errors import BadInput
from postman.mail import exits
from postman.office import host_name


@verb("Running", Flag("name", "One of the chart's hosts.", "NAME"))
def host(call: Call, name: str | None) -> None:
    """Show which of the chart's hosts this machine is, or say which."""
    office = call.office
    if not exits.hosts(office.chart):
        raise BadInput("one_host", "this chart runs on one machine; docs/hosts.md shows how to span several")
    if name:
        host_name.choose(office, name.strip().lower())
    here = exits.known_host(office.store, office.chart)
    agents = office.chart.agents(office.team)
    nodes = [node.name for node in agents if exits.is_local(office.store, office.chart, node)]
    call.result({"host": here, "nodes": nodes}, f"this is {here}, which runs {', '.join(nodes) or 'no node'}")
