"""A caller's message becomes a request, or more mail about one."""

from hashlib import sha256

from a2a.types import Message, Role, SendMessageRequest
from a2a.utils.errors import ContentTypeNotSupportedError, InvalidParamsError, UnsupportedOperationError

from postman.doors.a2a import parts, tasks
from postman.doors.outsiders import for_outsiders
from postman.errors import PostmanError
from postman.lean import dumps
from postman.mail import keys
from postman.mail import message as messages
from postman.mail.draft import Draft
from postman.office.office import Office
from postman.text import one_line

LONGEST_ID = 256


def accept(office: Office, request: SendMessageRequest, node: str) -> str:
    """Store it, and return the task's id. `node` is the one whose URL was called, if any."""
    message = request.message
    _check(message)
    to = [node] if node else _named(request)
    body = parts.body_of(message.parts)
    details = {"message_id": message.message_id}
    # Only the same id with the same content is a retry: some clients use one id for a whole session.
    webhook = request.configuration.task_push_notification_config.id
    same = [message.message_id, message.task_id, message.context_id, to, body, webhook]
    draft = office.draft(to, body, key=f"a2a:{sha256(dumps(same).encode()).hexdigest()}")
    if earlier := keys.ids(office.store, draft):
        return message.task_id or earlier[0]
    if message.task_id:
        draft = _follow_up(office, message, draft._replace(details=details))
    elif context := message.context_id:
        details["context_id"] = context
        draft = draft._replace(reply_required=True, details=details, thread=tasks.thread_for(office, context))
    else:
        draft = draft._replace(reply_required=True, details=details)
    try:
        receipt = office.deliver(draft)
    except PostmanError as error:
        raise for_outsiders(office, error, draft.to) from None
    return message.task_id or receipt.ids[0]


def _check(message: Message) -> None:
    if message.role != Role.ROLE_USER:
        raise InvalidParamsError("a caller's message must have the role ROLE_USER")
    if max(len(message.message_id), len(message.context_id)) > LONGEST_ID:
        raise InvalidParamsError(f"messageId and contextId may have {LONGEST_ID} characters at most")
    for part in message.parts:
        if not parts.readable(part):
            found = one_line(part.media_type, 80) or "bytes with no mediaType"
            raise ContentTypeNotSupportedError(f"mail is text, so it cannot hold {found}; send text or JSON")


def _named(request: SendMessageRequest) -> list[str]:
    for metadata in (request.message.metadata, request.metadata):
        if "to" in metadata:
            name = metadata["to"]
            if not isinstance(name, str):
                raise InvalidParamsError("metadata.to must be the name of one node")
            return [one_node(name)]
    return []


def one_node(name: str) -> str:
    if set(name) & set(",@"):
        raise InvalidParamsError("a task goes to one node, and not to a list or a group")
    return name


def _follow_up(office: Office, message: Message, draft: Draft) -> Draft:
    slot = tasks.own(office, message.task_id)
    if message.context_id not in ("", tasks.context_of(messages.get(office.store, slot.id))):
        raise InvalidParamsError(f"the task {slot.id} has another contextId")
    if not slot.open:
        raise UnsupportedOperationError(f"{slot.id} is {slot.state}; start a new task in its context")
    if asked := tasks.question(office.store, slot):
        return draft._replace(to=(), reply_to=asked.id)
    return draft._replace(to=[slot.holder.label(slot.asker.team)], about=slot.id)
