from postman.cli.call import Call
from postman.cli.verb import verb
from postman.mail import routes
from postman.office.briefing import briefing


@verb("Seeing")
def whoami(call: Call) -> None:
    """Print your briefing: contract, contacts, and what you owe and await."""
    office = call.office
    me = office.actor.address
    routes.check_sender(office.chart, me)
    node, text = office.chart.node(me.team, me.node), briefing(office, me)
    data = {
        "name": me.label(me.team),
        "team": me.team,
        "role": node.role if node else "",
        "contacts": [contact.label(me.team) for contact in routes.contacts(office.chart, me)],
        "briefing": text,
    }
    call.result(data, text.rstrip())
