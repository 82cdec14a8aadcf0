"""The events of a stream, from one look at a task to the next."""

from a2a import types
from a2a.server.events import Event
from a2a.types import TaskState

from postman.doors.a2a import tasks
from postman.mail.message import Message
from postman.mail.slots import Slot
from postman.office.office import Office

_AFTER = {
    "progress": TaskState.TASK_STATE_WORKING,
    "blocked": TaskState.TASK_STATE_INPUT_REQUIRED,
    "question": TaskState.TASK_STATE_INPUT_REQUIRED,
}


class Watch:
    """What one stream has told its caller so far."""

    def __init__(self, office: Office, id: str, history: int | None, replay: bool = False) -> None:
        """`replay` starts at the caller's last message, so that a quick answer streams as a slow one does."""
        slot = tasks.own(office, id)
        said = tasks.exchange(office.store, slot)
        self.slot, said = _as_last_sent(slot, said) if replay else (slot, said)
        self.task = tasks.task(office.store, self.slot, history, said=said)
        self._told = said[-1].seq

    def changed(self, office: Office) -> bool:
        slot = tasks.own(office, self.slot.id)
        return slot.latest != self.slot.latest or tasks.state(office.store, slot) != self.task.status.state

    def advance(self, office: Office) -> list[Event]:
        """Each reply is an event, even one that the next has overtaken since the last look."""
        store = office.store
        self.slot = tasks.own(office, self.slot.id)
        said = tasks.exchange(store, self.slot)
        self.task = task = tasks.task(store, self.slot, 0, said=said)
        id, context = task.id, task.context_id
        events: list[Event] = []
        for reply in said:
            if reply.seq > self._told and reply.in_reply_to == id and reply.kind in _AFTER:
                status = types.TaskStatus(state=_AFTER[reply.kind], message=tasks.message(store, reply, task))
                status.timestamp.FromMilliseconds(int(reply.sent_at * 1000))
                if (status.state, status.message) != (task.status.state, task.status.message):
                    events.append(types.TaskStatusUpdateEvent(task_id=id, context_id=context, status=status))
        self._told = said[-1].seq
        events += [
            types.TaskArtifactUpdateEvent(task_id=id, context_id=context, artifact=each, last_chunk=True)
            for each in task.artifacts
        ]
        return [*events, types.TaskStatusUpdateEvent(task_id=id, context_id=context, status=task.status)]


def _as_last_sent(slot: Slot, said: list[Message]) -> tuple[Slot, list[Message]]:
    last = next(each for each in reversed(said) if each.sender == slot.asker)
    said = said[: said.index(last) + 1]
    latest = next((each.id for each in reversed(said) if tasks.is_reply(each, slot)), None)
    read_at = said[0].read_at
    stage = "read" if latest or (read_at and read_at < last.sent_at) else "unread"
    return slot._replace(state="open", stage=stage, latest=latest, changed_at=last.sent_at), said
