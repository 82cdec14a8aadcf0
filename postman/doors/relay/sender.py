"""Publishing one link's batches, and deciding when to send them again."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from nats.js.errors import APIError, NoStreamResponseError

from postman.doors.relay.link import Link
from postman.doors.relay.server import Server

# How long a host that is up may give no receipt. It doubles, so that a slow link gets a large file through.
STALL = 10.0
LONGEST_STALL = 600.0
RETRY = 30.0
BREATH = 0.025
BURST = 8


class Pace:
    """A few things go at once, and a flood goes a breath apart, so that one batch serves many sends."""

    def __init__(self) -> None:
        self._free_at = 0.0

    async def breathe(self) -> None:
        now = time.monotonic()
        self._free_at = max(self._free_at, now - BURST * BREATH) + BREATH
        await asyncio.sleep(max(0.0, self._free_at - now))


class Sender:
    def __init__(self, link: Link, server: Server, is_up: Callable[[str], bool]) -> None:
        self.link = link
        self.woken = asyncio.Event()
        self.fault = ""
        self._server = server
        self._is_up = is_up
        self._greeted = asyncio.Event()

    def greet(self) -> None:
        """The host has connected anew, and whatever was on its way to it may be gone."""
        self.link.rewind()
        self._greeted.set()
        self.woken.set()

    async def run(self) -> None:
        link, pace = self.link, Pace()
        patience, since, confirmed = STALL, time.monotonic(), link.confirmed
        while True:
            self.woken.clear()
            if link.confirmed != confirmed:
                patience, since, confirmed = STALL, time.monotonic(), link.confirmed
            elif link.in_flight and time.monotonic() - since > patience and self._is_up(link.host):
                link.rewind()
                patience = min(2 * patience, LONGEST_STALL)
            waiting = link.in_flight
            if not await self._publish():
                await self.woken.wait()
                continue
            since = since if waiting else time.monotonic()
            await pace.breathe()

    async def _publish(self) -> bool:
        """False when there was nothing to say."""
        said = False
        self._greeted.clear()
        try:
            for batch in self.link.next_batches():
                await self._server.publish(self.link.host, batch)
                said, self.fault = True, ""
        except (NoStreamResponseError, APIError) as error:
            # A host makes its own stream, so there is none until it has been up.
            self.fault = self._server.cause(error) if isinstance(error, APIError) else ""
            self.link.rewind()
            await wait(self._greeted, RETRY)
            return True
        return said


async def wait(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
