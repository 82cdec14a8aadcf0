"""The one HTTP listener, which a door runs in its own thread. Import it after `require`."""

import asyncio
import resource
import socket
from collections.abc import Awaitable
from contextlib import suppress
from typing import TypeVar

import uvicorn

from postman.doors.gate import Gate, hush
from postman.doors.guard import Guard

T = TypeVar("T")

OPEN_FILES = 4096  # a blocked caller holds a socket and a lock, and macOS starts at 256


class _Server(uvicorn.Server):
    gate: Gate

    async def main_loop(self) -> None:
        """uvicorn's own loop wakes ten times a second."""
        while not self.gate.stopping.is_set():
            await self.on_tick(0)
            await asyncio.sleep(0.5)
        for connection in list(self.server_state.connections):
            connection.transport.abort()  # blocked callers would hold up the stop; their requests stand


def listen(gate: Gate, guard: Guard, bound: socket.socket) -> None:
    """Serve the guarded app until the gate closes."""
    hush("uvicorn", "asyncio", "sse_starlette")
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 < soft < OPEN_FILES:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(OPEN_FILES, hard % 2**63), hard))
    config = uvicorn.Config(
        guard,
        interface="asgi3",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=1,
    )
    server = _Server(config)
    server.gate = gate
    server.run([bound])


async def unless(hang_up: Awaitable[object], work: Awaitable[T]) -> T | None:
    """The result of `work`, which is cancelled if the caller hangs up first."""
    working, watching = asyncio.ensure_future(work), asyncio.ensure_future(hang_up)
    try:
        await asyncio.wait([working, watching], return_when=asyncio.FIRST_COMPLETED)
        return working.result() if working.done() else None
    finally:
        working.cancel()
        watching.cancel()
