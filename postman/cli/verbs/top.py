from postman.cli.call import Call, has_keyboard, on_terminal
from postman.cli.verb import AS, CONFIG, HOME, TEAM, verb
from postman.errors import BadInput


@verb("Seeing", common=(CONFIG, HOME, TEAM, AS))
def top(call: Call) -> None:
    """Watch every team live; read, answer, cancel and write from it."""
    if not (on_terminal() and has_keyboard()):
        raise BadInput("no_terminal", "top needs a terminal; `postman status --all` prints the same facts")
    from postman.cli.top.app import Top
    from postman.cli.top.desk import Desk

    office = call.office
    person = office.actor.address.node if call.values["as_node"] else "human"
    Top(Desk(office, person)).watch_until_quit()
