"""What is in flight to one host. Only `confirmed` is stored: after any doubt, all since then goes again."""

import json
from collections import deque
from collections.abc import Iterator

from postman.doors.relay import packing
from postman.doors.relay.wire import START, Batch, Key
from postman.mail.exits import RELAY
from postman.store import outbox
from postman.store.database import Store

BATCH = 100
# How much may wait on the server for a host that is away. The rest waits in the outbox.
WINDOW = 2000
WINDOW_BYTES = 64 * 1024 * 1024


class Link:
    def __init__(self, store: Store, host: str) -> None:
        self.store = store
        self.host = host
        self.receipt = START  # one that we owe it
        self.behind = False  # more could go at once
        self._flying: deque[tuple[Key, int, int]] = deque()  # each batch's last parcel, count and bytes
        self._probing = True

    @property
    def confirmed(self) -> Key:
        seq, at = json.loads(self.store.recall(f"relay/{self.host}") or "[0, 0.0]")
        return seq, at

    @property
    def in_flight(self) -> bool:
        return bool(self._flying)

    def rewind(self) -> None:
        """Even with nothing to send, one batch goes, from which the host can tell whether it has lost any."""
        self._flying = deque()  # a new one: a batch that is on its way out belongs to the old
        self._probing = True

    def confirm(self, receipt: Key) -> None:
        """The host has committed that parcel, and so every one before it. Call this in a transaction."""
        mine = "door = ? AND destination = ?"
        if self.store.row(
            f"SELECT 1 FROM outbox WHERE {mine} AND seq = ? AND queued_at = ?", RELAY, self.host, *receipt
        ):
            self.store.run(f"DELETE FROM outbox WHERE {mine} AND seq <= ?", RELAY, self.host, receipt[0])
            self.store.remember(f"relay/{self.host}", json.dumps(receipt))

    def next_batches(self) -> Iterator[Batch]:
        """Nothing when there is nothing to say. If one of them cannot be published, rewind."""
        confirmed = self.confirmed
        while self._flying and self._flying[0][0][0] <= confirmed[0]:
            self._flying.popleft()
        after = self._flying[-1][0] if self._flying else confirmed
        room = min(BATCH, WINDOW - sum(count for _, count, _ in self._flying))
        if sum(size for _, _, size in self._flying) >= WINDOW_BYTES:
            room = 0
        parcels = outbox.waiting(self.store, RELAY, self.host, room, after[0])
        self.behind = False
        if not (parcels or self._probing or self.receipt != START):
            return
        self._probing, size, flying = False, 0, self._flying
        for batch in packing.pack(self.store, parcels):
            if batch.file:
                size += len(batch.data)
                yield batch
        if batch.items:
            size += sum(len(item.content["body"]) for item in batch.items if item.what == "mail")
            flying.append((batch.items[-1].key, len(batch.items), size))
            self.behind = len(batch.items) < len(parcels) or len(parcels) == BATCH
        receipt, self.receipt = self.receipt, START
        yield batch._replace(after=after, confirmed=confirmed, receipt=receipt)
