"""A letter counts as read only once the result that holds it has been written out.

The SDK does not say when that is. So such a result carries a ticket in its `_meta`, and each transport shows
us the bytes that it writes.
"""

import asyncio
import re
from collections.abc import Iterator
from contextlib import contextmanager

from postman.doors.desk import Desk
from postman.mail.inbox import Claim
from postman.store.address import new_id

TICKET = "postman/ticket"
_TICKETS = re.compile(rb'"postman/ticket": ?"(\w+)"')  # in a body, the quotes would be escaped
DROPPED_AFTER = 5.0  # the SDK drops the result of a cancelled call in silence


class Handovers:
    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        self._unwritten: dict[str, Claim] = {}

    def expect(self, claim: Claim) -> str:
        """The ticket for a result that is on its way to the transport."""
        ticket = new_id("t")
        self._unwritten[ticket] = claim
        asyncio.get_running_loop().call_later(DROPPED_AFTER, self._dropped, ticket)
        return ticket

    @contextmanager
    def writing(self, data: bytes) -> Iterator[bool]:
        """Write `data` inside the block, and raise if that fails. Once begun, it may take any time.

        The block is told whether `data` holds a letter.
        """
        tickets = _TICKETS.findall(data) if self._unwritten else []
        claims = [claim for ticket in tickets if (claim := self._unwritten.pop(ticket.decode(), None))]
        written = False
        try:
            yield bool(claims)
            written = True
        finally:
            for claim in claims:
                self._end(claim, written)

    def _end(self, claim: Claim, written: bool) -> None:
        self._desk.do_later(lambda: claim.__exit__(not written))

    def close(self) -> None:
        for ticket in list(self._unwritten):
            self._dropped(ticket)

    def _dropped(self, ticket: str) -> None:
        if claim := self._unwritten.pop(ticket, None):
            self._end(claim, False)
