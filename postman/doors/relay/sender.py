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
        link = self.link
        patience, since, confirmed = STALL, time.monotonic(), link.confirmed
        while True:
            self.woken.clear()
            if link.confirmed != confirmed:
                patience, since, confirmed = STALL, time.monotonic(), link.confirmed
            elif link.in_flight and time.monotonic() - since > patience and self._is_up(link.host):
                link.rewind()
                patience = min(2 * patience, LONGEST_STALL)
            waiting = link.in_flight
            more = await self._publish()
            since = since if waiting else time.monotonic()
            if not more:
                await self.woken.wait()

    async def _publish(self) -> bool:
        """True if there is more to do at once."""
        self._greeted.clear()
        try:
            for batch in self.link.next_batches():
                await self._server.publish(self.link.host, batch)
                self.fault = ""
        except (NoStreamResponseError, APIError) as error:
            # A host makes its own stream, so there is none until it has been up.
            self.fault = self._server.cause(error) if isinstance(error, APIError) else ""
            self.link.rewind()
            await wait(self._greeted, RETRY)
            return True
        return self.link.behind


async def wait(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
