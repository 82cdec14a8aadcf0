"""A task is a slot. Its state is read from the store each time, so it outlives any daemon."""

from collections.abc import Sequence

from a2a import types
from a2a.types import Role, TaskState
from a2a.utils.errors import InvalidParamsError, TaskNotFoundError

from postman.lean import dumps
from postman.mail import inbox, slots
from postman.mail import message as messages
from postman.mail.message import Message
from postman.mail.slots import Slot
from postman.office.office import Office
from postman.store.database import Store
from postman.text import one_line

OWN = "asker_node GLOB 'a2a/*' AND asker_team = ? AND asker_node = ?"  # the GLOB selects the index
RECENT = 500
# The holder's last question or BLOCKED up to a slot's `latest`: progress in between takes no question back.
_LAST_NEED = (
    "SELECT need.seq FROM messages AS latest JOIN messages AS need USING (thread, in_reply_to)"
    " WHERE latest.id = {} AND need.thread != need.id AND need.seq BETWEEN {} AND latest.seq"
    " AND need.kind IN ('question', 'blocked') ORDER BY need.seq DESC LIMIT 1"
)
_ASKED_BACK = (
    "EXISTS (SELECT 1 FROM slots AS question WHERE question.state = 'open'"
    f" AND question.seq = ({_LAST_NEED.format('slots.latest', 'slots.seq')}))"
)
_IN_STATE = {
    TaskState.TASK_STATE_SUBMITTED: "state = 'open' AND stage = 'unread'",
    TaskState.TASK_STATE_WORKING: f"state = 'open' AND stage = 'read' AND NOT {_ASKED_BACK}",
    TaskState.TASK_STATE_INPUT_REQUIRED: f"state = 'open' AND (stage = 'blocked' OR {_ASKED_BACK})",
    TaskState.TASK_STATE_COMPLETED: "state = 'answered'",
    TaskState.TASK_STATE_CANCELED: "state = 'cancelled'",
}


def own(office: Office, id: str) -> Slot:
    """Another caller's task is answered exactly as one that does not exist."""
    if not id:
        raise InvalidParamsError("the task's id is missing")
    slot = slots.find(office.store, id)
    if not slot or slot.asker != office.actor.address:
        raise TaskNotFoundError(f"you have no task with the id {one_line(id, 80)}")
    return slot


def question(store: Store, slot: Slot) -> Slot | None:
    """What the holder has asked back, while it is unanswered."""
    if not slot.latest:  # the usual case, and each blocked caller asks at every change of the store
        return None
    asked = slots.select(store, f"seq = ({_LAST_NEED.format('?', '?')})", slot.latest, slot.seq)
    return asked[0] if asked and asked[0].open else None


def state(store: Store, slot: Slot) -> TaskState:
    if not slot.open:
        return TaskState.TASK_STATE_COMPLETED if slot.state == "answered" else TaskState.TASK_STATE_CANCELED
    if slot.stage == "blocked" or question(store, slot):
        return TaskState.TASK_STATE_INPUT_REQUIRED
    return TaskState.TASK_STATE_SUBMITTED if slot.stage == "unread" else TaskState.TASK_STATE_WORKING


def context_of(request: Message) -> str:
    return str(request.details.get("context_id", request.thread))


def thread_for(office: Office, context: str) -> str:
    """A message in the thread that a context stands for, if it is one of ours or was used lately."""
    store, me = office.store, office.actor.address
    if (slot := slots.find(store, context)) and slot.asker == me:
        return slot.id
    recent = f"SELECT seq FROM slots WHERE {OWN} ORDER BY changed_at DESC LIMIT {RECENT}"
    found = messages.select(
        store, f"seq IN ({recent}) AND instr(details, ?) LIMIT 1", *me[:2], _naming(context)
    )
    return found[0].id if found else ""


def is_reply(mail: Message, slot: Slot) -> bool:
    """Is it one that became the slot's `latest`?"""
    return mail.in_reply_to == slot.id and mail.kind in ("progress", "blocked", "question", "answer")


def exchange(store: Store, slot: Slot) -> list[Message]:
    """The request and all that answers it, directly or not, which the caller sent or was sent.

    It ends before any reply that has come since `slot` was read, so that the two agree.
    """
    found = {slot.id: messages.get(store, slot.id)}
    later = "thread = ? AND thread != id AND seq > ? AND kind != 'request' ORDER BY seq"
    for message in messages.select(store, later, found[slot.id].thread, slot.seq):
        if is_reply(message, slot) and (slot.latest or slot.id) in found:
            break
        if message.in_reply_to in found and slot.asker in (message.sender, message.recipient):
            found[message.id] = message
    return list(found.values())


def task(
    store: Store, slot: Slot, history: int | None = None, artifacts: bool = True, said: Sequence[Message] = ()
) -> types.Task:
    """`history` is how many of the latest messages to include, or None for all. `said` is its exchange."""
    said = said or exchange(store, slot)
    made = types.Task(id=slot.id, context_id=context_of(said[0]))
    made.status.state = state(store, slot)
    made.status.timestamp.FromMilliseconds(int(slot.changed_at * 1000))
    asked = question(store, slot) if slot.open else None
    latest = next((each for each in said if each.id == (asked.id if asked else slot.latest)), None)
    if slot.state == "answered":
        if latest and artifacts:
            made.artifacts.add(artifact_id=latest.id, name="answer", parts=_parts(store, latest))
    elif news := _news(made.status.state, latest, said):
        made.status.message.CopyFrom(message(store, news, made))
    shown = said if history is None else said[max(0, len(said) - history) :]
    made.history.extend(message(store, each, made) for each in shown)
    return made


def message(store: Store, mail: Message, task: types.Task) -> types.Message:
    theirs = mail.sender.door == "a2a"
    return types.Message(
        message_id=mail.details.get("message_id", mail.id) if theirs else mail.id,
        task_id=task.id,
        context_id=task.context_id,
        role=Role.ROLE_USER if theirs else Role.ROLE_AGENT,
        parts=_parts(store, mail),
    )


def mark_read(office: Office, slot: Slot) -> None:
    """For the record only: a task can be fetched any number of times."""
    store = office.store
    unread = [
        each for each in exchange(store, slot) if each.recipient == slot.asker and each.state == "unread"
    ]
    if unread:
        with store.transaction():
            for each in unread:
                inbox.mark_read(store, office.actor, each)


def page(office: Office, asked: types.ListTasksRequest, size: int) -> tuple[list[Slot], str, int]:
    """The caller's tasks, last changed first; the token for the next page; and how many match in all."""
    where = OWN
    values: list[object] = [*office.actor.address[:2]]
    if asked.context_id:
        where += " AND (id = ? OR instr((SELECT details FROM messages WHERE seq = slots.seq), ?))"
        values += [asked.context_id, _naming(asked.context_id)]
    if asked.status:
        where += f" AND {_IN_STATE.get(asked.status, '0')}"
    if asked.HasField("status_timestamp_after"):
        where += " AND changed_at >= ?"
        values.append(asked.status_timestamp_after.ToMicroseconds() / 1e6)
    total = office.store.value(f"SELECT count(*) FROM slots WHERE {where}", *values)
    where += " AND (changed_at, seq) < (?, ?) ORDER BY changed_at DESC, seq DESC LIMIT ?"
    found = slots.select(office.store, where, *values, *_cursor(asked.page_token), size + 1)
    token = f"{found[size - 1].changed_at!r}_{found[size - 1].seq}" if found[size:] else ""
    return found[:size], token, total


def _cursor(token: str) -> tuple[float, float]:
    try:
        changed_at, seq = map(float, (token or "inf_0").split("_"))
    except ValueError:
        raise InvalidParamsError("pageToken is not one that ListTasks gave") from None
    return changed_at, seq


def _news(state: TaskState, latest: Message | None, said: Sequence[Message]) -> Message | None:
    if state == TaskState.TASK_STATE_CANCELED:
        return said[-1] if said[-1].kind == "notice" else None
    if state == TaskState.TASK_STATE_WORKING and latest and latest.kind != "progress":
        return None  # the caller has dealt with it
    return latest


def _parts(store: Store, mail: Message) -> list[types.Part]:
    parts = [types.Part(text=messages.body(store, mail))]
    if names := [path.rpartition("/")[2] for path in mail.details.get("attachments", ())]:
        parts.append(types.Part(text=f"(Attachments do not leave the office: {', '.join(names)})"))
    return parts


def _naming(context: str) -> str:
    """As it stands in a request's stored details."""
    return dumps({"context_id": context})[1:-1]
