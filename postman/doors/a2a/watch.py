"""The events of a stream, from one look at a task to the next."""

from a2a import types
from a2a.server.events import Event
from a2a.types import TaskState

from postman.doors.a2a import tasks
from postman.office.office import Office


class Watch:
    """What one stream has told its caller so far."""

    def __init__(self, office: Office, id: str, history: int | None) -> None:
        self.slot = tasks.own(office, id)
        self.task = tasks.task(office.store, self.slot, history)

    def rewind(self, office: Office, history: int | None) -> None:
        """Go back to the caller's last message, so that a quick answer streams as a slow one does."""
        said = tasks.exchange(office.store, self.slot)
        last = next(each for each in reversed(said) if each.sender == self.slot.asker)
        if self.slot.open and last is said[-1]:
            return
        stage, latest = ("unread", None) if last is said[0] else ("read", last.id)
        self.slot = self.slot._replace(state="open", stage=stage, latest=latest, changed_at=last.sent_at)
        self.task = tasks.task(office.store, self.slot, history, said=said[: said.index(last) + 1])

    def changed(self, office: Office) -> bool:
        slot = tasks.own(office, self.slot.id)
        return slot.latest != self.slot.latest or tasks.state(office.store, slot) != self.task.status.state

    def advance(self, office: Office) -> list[Event]:
        store, told = office.store, self.slot.latest or self.slot.id
        self.slot = tasks.own(office, self.slot.id)
        self.task = task = tasks.task(store, self.slot, 0)
        said = tasks.exchange(store, self.slot)
        order = {each.id: each.seq for each in said}
        between = range(order.get(told, 0) + 1, order.get(self.slot.latest or "", 0))
        passed = [  # progress that came faster than we looked
            types.TaskStatus(state=TaskState.TASK_STATE_WORKING, message=tasks.message(store, each, task))
            for each in said
            if each.kind == "progress" and each.seq in between
        ]
        id, context = task.id, task.context_id
        return [
            *(types.TaskStatusUpdateEvent(task_id=id, context_id=context, status=each) for each in passed),
            *(
                types.TaskArtifactUpdateEvent(task_id=id, context_id=context, artifact=each, last_chunk=True)
                for each in task.artifacts
            ),
            types.TaskStatusUpdateEvent(task_id=id, context_id=context, status=task.status),
        ]
