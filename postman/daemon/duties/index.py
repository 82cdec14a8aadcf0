"""Keeping the search index up with the mail."""

from postman.daemon.duties import Duty
from postman.store import search

BETWEEN_BATCHES = 0.25  # so that senders get the write lock while a backlog is indexed
REST = 15.0


class Index(Duty):
    order = 90
    on_bell = False  # a commit for each message would double a flood's syncs, and `search` reads the rest

    def tick(self, now: float) -> float:
        return BETWEEN_BATCHES if search.index_batch(self.store) else REST


DUTY = Index
