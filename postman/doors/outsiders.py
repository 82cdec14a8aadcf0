"""What a caller from outside may see: its own mail, the nodes that it may write to, and nothing archived."""

from collections.abc import Sequence

from postman.chart.model import Node
from postman.errors import BadInput, MachineFault, PostmanError, Refused
from postman.mail import message as messages
from postman.mail import routes
from postman.mail.message import Message
from postman.office.office import Office
from postman.text import one_line

WITHOUT_FLAGS = {
    "empty_body": "the message is empty",
    "body_too_large": "the body is over the limit of 8 MiB",
}


def reachable(office: Office) -> dict[str, Node]:
    """The agents that the caller may write to, by the name to write."""
    me, chart = office.actor.address, office.chart
    return {
        contact.label(me.team): node
        for contact in routes.contacts(chart, me)
        if routes.is_agent(contact) and (node := chart.node(contact.team, contact.node))
    }


def own_message(office: Office, id: str) -> Message:
    """Someone else's message is answered exactly as one that does not exist."""
    message = messages.find(office.store, id.strip())
    if not message or office.actor.address not in (message.sender, message.recipient):
        raise BadInput("unknown_id", f"you have no message with the id {one_line(id, 80)}")
    return message


def for_outsiders(office: Office, error: PostmanError, to: Sequence[str] = ()) -> PostmanError:
    """The same refusal, without this machine's paths, its dead letters or the names of archived nodes."""
    if isinstance(error, MachineFault):
        return MachineFault(error.code, f"the office cannot take this now ({error.code}); try again later")
    if error.code in ("unknown_node", "archived"):
        asked, names = one_line(", ".join(to), 70), ", ".join(reachable(office)) or "nobody"
        return Refused(
            "unknown_node", f"there is no node {asked or 'of that name'}; you may write to {names}"
        )
    words = WITHOUT_FLAGS.get(error.code) or error.message.partition("\nThe text is kept as dead letter")[0]
    return type(error)(error.code, words.replace(" with --to;", ";"))
