"""All that the door sends by itself: pushes to webhooks, and tasks for remote agents."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from postman.doors.a2a import Settings, push
from postman.doors.a2a.following import Follower
from postman.doors.a2a.remote import Remotes
from postman.doors.courier import Courier
from postman.doors.gate import Gate
from postman.office.office import Office
from postman.store.outbox import Parcel


@contextmanager
def running(gate: Gate, settings: Settings, remote_tokens: Mapping[str, str]) -> Iterator[None]:
    remotes = Remotes(remote_tokens)

    def carry(office: Office, parcel: Parcel) -> None:
        if parcel.message:
            remotes.carry(office, parcel)
        else:
            push.carry(office, parcel, settings.push)

    with Courier(gate, carry, settings.give_up), Follower(gate, remotes, settings.give_up):
        yield
