"""Asking remote agents how their tasks stand, until each is over. What to ask about is in the store."""

import asyncio
import time
from contextlib import suppress

from a2a.types import CancelTaskRequest, GetTaskRequest

from postman.doors.a2a import results
from postman.doors.a2a.remote import Remotes, target
from postman.doors.a2a.results import RemoteTask
from postman.doors.courier import TryLater, Undeliverable
from postman.doors.desk import Desk
from postman.doors.gate import Gate, cause_of
from postman.errors import PostmanError
from postman.mail import slots
from postman.office.office import Office
from postman.store import problems
from postman.store.problems import Trouble

FIRST_PAUSE = 0.1
LONGEST_PAUSE = 5.0


def follow(gate: Gate, remotes: Remotes, patience: float) -> None:
    """Returns when the gate closes."""

    async def run(desk: Desk) -> None:
        finding = asyncio.create_task(Follower(desk, remotes, patience).find())
        while not (gate.stopping.is_set() or finding.done()):
            await asyncio.sleep(0.5)
        if finding.done():
            finding.result()

    with Desk(gate.open_office) as desk:
        asyncio.run(run(desk))


class Follower:
    def __init__(self, desk: Desk, remotes: Remotes, patience: float) -> None:
        self.desk = desk
        self.remotes = remotes
        self.patience = patience
        self._following: dict[int, asyncio.Task[None]] = {}
        self._faults: dict[int, Trouble] = {}

    async def find(self) -> None:
        while True:
            try:
                await self._report()
                await self.desk.until(
                    lambda office: results.followed(office.store) - {*self._following}, None
                )
                for seq in await self.desk.do(lambda office: results.followed(office.store)):
                    if seq not in self._following:
                        self._following[seq] = asyncio.create_task(self._follow(seq))
            except PostmanError:  # status already shows a store that fails
                await asyncio.sleep(LONGEST_PAUSE)

    async def _follow(self, seq: int) -> None:
        pause, last_heard = FIRST_PAUSE, time.monotonic()
        try:
            while (known := await self.desk.do(lambda o: results.find(o.store, seq))) and known.followed:
                after = 0.0
                try:
                    pause = FIRST_PAUSE if await self._look(known) else min(pause * 1.5, LONGEST_PAUSE)
                    last_heard = time.monotonic()
                    self._faults.pop(seq, None)
                except Exception as error:
                    pause = min(pause * 2, LONGEST_PAUSE)
                    after = min(error.after, self.patience) if isinstance(error, TryLater) else 0
                    await self._failed(known, error, time.monotonic() - last_heard)
                await self._report()
                await asyncio.sleep(max(pause, after))
        except PostmanError:
            await asyncio.sleep(LONGEST_PAUSE)
        finally:
            del self._following[seq]
            self._faults.pop(seq, None)
        await self._report()

    async def _look(self, known: RemoteTask) -> bool:
        node, url = await self.desk.do(lambda office: target(office, known.mail.recipient))
        slot = await self.desk.do(lambda office: slots.opened_by(office.store, known.mail))
        if slot and not slot.open:
            with suppress(Undeliverable):  # it may be over already
                async with self.remotes.client(node, url) as client:
                    await client.cancel_task(CancelTaskRequest(id=known.task))
            await self.desk.do(lambda office: results.let_go(office.store, known))
            return True
        async with self.remotes.client(node, url) as client:
            task = await client.get_task(GetTaskRequest(id=known.task))
        return await self.desk.send(lambda office: results.settle(office, known, task))

    async def _failed(self, known: RemoteTask, error: Exception, silence: float) -> None:
        reason = str(error) if isinstance(error, TryLater | Undeliverable) else cause_of(error)
        if isinstance(error, Undeliverable) or silence > self.patience:
            await self.desk.do(lambda office: results.abandon(office, known, reason))
        else:
            message = f"no word from the remote agent {known.mail.labels[1]}: {reason}; postman keeps asking"
            self._faults[known.mail.seq] = Trouble("door", message)

    async def _report(self) -> None:
        faults = list(self._faults.values())

        def report(office: Office) -> None:
            problems.report(office.store, "a2a", faults)

        await self.desk.do(report)
