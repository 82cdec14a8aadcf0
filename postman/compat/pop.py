"""`pop` names a file, and the agent then reads it. So that file carries the briefing and the way to reply."""

from __future__ import annotations

from postman.cli.call import Call, write_json
from postman.cli.verb import Flag
from postman.compat import shapes
from postman.compat.flags import verb
from postman.errors import BadInput
from postman.lean import dumps
from postman.mail import message as messages
from postman.office import briefing
from postman.office.post.reading import Visit
from postman.office.upstream import footer
from postman.text import quoted

TYPE_CHECKING = False
if TYPE_CHECKING:
    from postman.mail.letter import Letter
    from postman.mail.message import Message
    from postman.office.office import Office
    from postman.store.database import Store


@verb(
    Flag("--runtime-context", "Accepted and ignored.", "summary|none"),
    Flag("--peek", "Leave it unread."),
)
def pop(call: Call, runtime_context: str | None, peek: bool) -> None:
    """Take your next message, and print the path of the file that holds it."""
    if runtime_context not in (None, "summary", "none"):
        raise BadInput("usage", "--runtime-context is summary or none")
    with Visit(call.office) as visit:
        for letter in visit.pop(peek=peek):
            message = messages.get(call.office.store, letter.id)
            path = write_page(call.office, message, letter)
            more = {
                "markdown_absolute_path": path,
                "archived_body_read_required": True,
                "unread_before": letter.remaining + 1,
                "remaining": letter.remaining + peek,
            }
            write_json({"status": "message", **shapes.described(call.office.store, message, path), **more})
            return
        write_json({"status": "empty"})


def page_name(message: Message) -> str:
    """In the reader's workspace, which goes when the agent is purged."""
    return f"{briefing.workspace(message.recipient.door or message.recipient.node)}/mail/{message.id}.md"


def write_page(office: Office, message: Message, letter: Letter) -> str:
    """In its layout: the sender's text follows the second boundary and a `---` line."""
    boundary = f"<!-- tmux-a2a-postman:sender-body-boundary:{footer.message_id(message)} -->"
    fields = shapes.params(office.store, message)
    params = "".join(f"  {key}: {_scalar(value)}\n" for key, value in fields.items())
    parts = [
        f"---\nparams:\n{params}---",
        letter.briefing and f"## Recipient Instructions\n\n{letter.briefing.strip()}",
        f"## Sender Message\n\n{boundary}",
        letter.outside and "This comes from outside the team.",
        letter.redelivered and "This was delivered before, and may have been acted on.",
        *(f"{key}: {dumps(value)}" for key, value in letter.details.items()),
        _how_to_reply(office.store, message),
        footer.footer(office, letter, footer.UPSTREAM_REPLY),
        f"{boundary}\n---",
        letter.body,
    ]
    office.store.folder.write(page_name(message), "\n\n".join(part for part in parts if part).encode())
    return office.store.folder.join(page_name(message))


def _how_to_reply(store: Store, message: Message) -> str:
    if message.kind == "notice":
        return ""
    need = "An answer is required." if footer.owed_for(store, message) else "No answer is required."
    return f"{need}\nReply:\n{shapes.reply_command(store, message)}\n<your message>\nPOSTMAN_BODY"


def _scalar(value: str) -> str:
    """Bare where YAML allows it, for the scripts that grep these files."""
    return value if value[-1:].isalnum() and quoted(value) == value and value[0].isalnum() else dumps(value)
