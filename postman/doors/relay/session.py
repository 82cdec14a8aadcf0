"""One connection to the server, from claiming the name until something fails. Then another begins."""

import asyncio
import json
import logging
import os
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from nats import errors
from nats.aio.msg import Msg

from postman.doors.gate import Gate
from postman.doors.relay import presence, settings, wire
from postman.doors.relay.link import Link
from postman.doors.relay.sender import Sender, wait
from postman.doors.relay.server import Server
from postman.doors.relay.taking import Arrival, Intake
from postman.doors.relay.wire import START, Heartbeat
from postman.errors import BadInput
from postman.mail import exits
from postman.office.office import Office
from postman.store import outbox, problems
from postman.store.bell import Bell, Breather
from postman.store.problems import Trouble
from postman.text import one_line

log = logging.getLogger("postman")

LONGEST_RETRY = 3.0
NEWS_PAUSE = 0.5  # under a flood of mail, one heartbeat serves many changes
BEATS_HEARD = 20  # a second, by each host
STREAM_CHECK = 30.0
PARCELS_A_COMMIT = 200
BREATH = 0.025


class NameTaken(Exception):
    pass


async def stay_connected(office: Office, gate: Gate) -> None:
    serving = asyncio.create_task(_reconnect(office, gate))
    try:
        while not (gate.stopping.is_set() or serving.done()):
            await asyncio.wait([serving], timeout=0.5)
        serving.cancel()
        with suppress(asyncio.CancelledError):
            await serving
    finally:
        presence.forget_everyone(office.store)
        problems.report(office.store, "relay")


async def _reconnect(office: Office, gate: Gate) -> None:
    store, pause, said = office.store, 0.0, ""
    run = f"{time.time_ns():020}{os.urandom(4).hex()}"  # of two rivals, the later gives way
    presence.forget_everyone(store)
    while True:
        relay = settings.in_force(gate.settings, office.chart)
        here = exits.known_host(store, office.chart)
        server, started = Server(relay, here), time.monotonic()
        try:
            await Session(office, server, run).run(gate.opened.set)
        except NameTaken:
            break
        except (errors.Error, OSError) as error:
            presence.forget_everyone(store)
            message = f"mail for other hosts waits: {', '.join(relay.urls)} {server.cause(error)}"
            problems.report(store, "relay", [Trouble("relay_down", message)])
            if message != said:
                log.warning("%s", said := message)
            gate.opened.set()
        pause = 0.1 if time.monotonic() - started > 10 else min(2 * pause + 0.1, LONGEST_RETRY)
        await asyncio.sleep(pause)
    message = f"another daemon is already the host {here}; stop that one, or run `postman host NAME` here"
    problems.report(store, "host", [Trouble("host_taken", message)])  # at which the daemon ends
    gate.opened.set()
    await asyncio.Event().wait()


class Session:
    def __init__(self, office: Office, server: Server, run: str) -> None:
        self.office = office
        self.store = office.store
        self.server = server
        self._run = run
        self._check_at = time.monotonic() + STREAM_CHECK
        self._presence = presence.Presence(self.store)
        self._senders: dict[str, Sender] = {}
        self._intakes: dict[str, Intake] = {}
        self._frames: asyncio.Queue[Msg] = asyncio.Queue()
        self._rung = asyncio.Event()
        self._news = asyncio.Event()
        self._said: Heartbeat | None = None  # None once a newcomer needs to hear it again
        self._unreadable: dict[str, str] = {}
        self._tasks: list[asyncio.Task[None]] = []
        self._end: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()

    async def run(self, on_named: Callable[[], object]) -> None:
        """Raises whatever ends it."""
        self._start(self._open(on_named))
        try:
            raise await asyncio.shield(self._end)
        finally:
            stopping = not self._end.done()
            self._fail(errors.ConnectionClosedError())
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks, timeout=2)
            with suppress(errors.Error, OSError):
                if stopping and self._senders:
                    await self._say(Heartbeat(self._run, "bye", presence.chart_digest(self.office.chart)))
            await self.server.close()

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        def ended(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and (error := task.exception()):
                self._fail(error)

        self._tasks.append(asyncio.create_task(work))
        self._tasks[-1].add_done_callback(ended)

    def _fail(self, error: BaseException) -> None:
        if not self._end.done():
            self._end.set_result(error)

    async def _open(self, on_named: Callable[[], object]) -> None:
        server = self.server
        await server.connect(self._fail)
        if not await server.claim(self._run):
            raise NameTaken
        on_named()
        await server.listen(self._frames.put)
        await server.client.subscribe(server.relay.heartbeat("*"), cb=self._hear)
        for host in set(exits.hosts(self.office.chart)) - {server.here}:
            self._sender(host)
        self._start(self._receive())
        self._start(self._beat())
        await self._stir()

    async def _stir(self) -> None:
        """The one pace at which mail and receipts go out."""
        rung, loop, breather = self._rung, asyncio.get_running_loop(), Breather(BREATH)
        with Bell(self.store.folder, lambda: rung.is_set() or loop.call_soon_threadsafe(rung.set)):
            while True:
                rung.clear()
                queued = {host for door, host, _ in outbox.queues(self.store) if door == exits.RELAY}
                owed = {host for host, sender in self._senders.items() if sender.link.receipt != START}
                for host in filter(settings.NAME.fullmatch, queued | owed):
                    self._sender(host).woken.set()
                self._news.set()
                await asyncio.sleep(breather.pause(time.monotonic()))
                await wait(rung, presence.BEAT)

    def _sender(self, host: str) -> Sender:
        if host not in self._senders:
            self._senders[host] = Sender(Link(self.store, host), self.server, self._presence.is_up)
            if not self._end.done():
                self._start(self._senders[host].run())
        return self._senders[host]

    async def _receive(self) -> None:
        """Whatever has come is committed together, and only then acknowledged."""
        while True:
            frames = [await self._frames.get()]
            come = self._assemble(frames[0])
            while not self._frames.empty() and sum(len(each.batch.items) for each in come) < PARCELS_A_COMMIT:
                frames.append(self._frames.get_nowait())
                come += self._assemble(frames[-1])
            if come:
                self._take(come)
            for frame in frames:
                await frame.ack()
            await asyncio.sleep(0)  # the receipts go out before more comes in

    def _assemble(self, frame: Msg) -> list[Arrival]:
        host, headers = frame.subject.split(".")[1], frame.headers or {}
        # The server's permissions vouch for the subject, except on what another stream has republished.
        if "Nats-Stream" in headers or not settings.NAME.fullmatch(host):
            return []
        intake = self._intakes.setdefault(host, Intake(self.store, host))
        try:
            arrival = intake.receive(headers.get("Nats-Msg-Id", ""), frame.data)
        except (ValueError, RecursionError) as fault:
            self._unreadable[host] = one_line(str(fault), 80)
            return []
        self._unreadable.pop(host, None)
        return [arrival] if arrival else []

    def _take(self, come: list[Arrival]) -> None:
        chart, receipts = self.office.trusted, {}
        with self.store.transaction():
            for arrival in come:
                self._sender(arrival.host).link.confirm(arrival.batch.receipt)
                if (receipt := self._intakes[arrival.host].take(chart, arrival)) != START:
                    receipts[arrival.host] = receipt
        for host, receipt in receipts.items():
            self._sender(host).link.receipt = receipt
        self._rung.set()

    async def _hear(self, message: Msg) -> None:
        host = message.subject.split(".")[1]
        with suppress(ValueError, TypeError, OverflowError, RecursionError, BadInput):
            beat = wire.record(Heartbeat, json.loads(message.data))
            if host == self.server.here:
                self._meet_rival(beat)
            elif settings.NAME.fullmatch(host):
                self._presence.hear(host, beat, time.monotonic())
                if beat.greeting == "hello":
                    self._sender(host).greet()
                    self._said = None
            self._news.set()

    def _meet_rival(self, beat: Heartbeat) -> None:
        """One of the two was asleep when the other asked for the name."""
        if beat.run < self._run and beat.greeting != "bye":
            self._fail(NameTaken())
        self._said, self._check_at = None, 0.0

    async def _beat(self) -> None:
        greeting, said_at, digest, digested = "hello", 0.0, "", None
        while True:
            self._news.clear()
            self.store.check_in_place()
            if time.monotonic() > self._check_at:
                self._check_at = time.monotonic() + STREAM_CHECK
                if not await self.server.listening():
                    await self.server.listen(self._frames.put)
                    greeting = "hello"
            chart, now = self.office.chart, time.monotonic()
            if chart is not digested:
                digest, digested = presence.chart_digest(chart), chart
            beat = presence.heartbeat(self.store, chart, self.server.here)._replace(
                run=self._run, chart=digest
            )
            if greeting or beat != self._said or now - said_at >= presence.BEAT - NEWS_PAUSE:
                self._said, said_at = beat, now
                await self._say(beat._replace(greeting=greeting))
                greeting = ""
            self._presence.write(digest, now)
            self._report()
            # Everyone hears everyone, so in a large office each speaks less often.
            await asyncio.sleep(min(presence.BEAT, max(NEWS_PAUSE, len(self._senders) / BEATS_HEARD)))
            await self._news.wait()

    async def _say(self, beat: Heartbeat) -> None:
        data = wire.encode(beat._asdict())
        if len(data) > self.server.client.max_payload:  # mail matters more than the nodes' states
            data = wire.encode(beat._replace(members=[], unread=[])._asdict())
        await self.server.client.publish(self.server.relay.heartbeat(self.server.here), data)

    def _report(self) -> None:
        faults = [
            f"mail for {host} waits: the server {sender.fault}"
            for host, sender in self._senders.items()
            if sender.fault
        ]
        faults += [f"what {host} sends cannot be read: {why}" for host, why in self._unreadable.items()]
        problems.report(self.store, "relay", [Trouble("relay_fault", fault) for fault in faults])
