"""Saving a generation of the store each hour in which it changed."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing

from postman.daemon.duties import Duty
from postman.office import generations
from postman.office.office import Office
from postman.store import events
from postman.store.database import Store

LOOK_AGAIN = 60.0
AFTER_FAILURE = 600.0


class Generations(Duty):
    order = 90
    on_bell = False

    def __init__(self, office: Office, stir: Callable[[], None]) -> None:
        super().__init__(office, stir)
        self._saved_up_to = 0
        self._tried_at = 0.0
        self._worker = ThreadPoolExecutor(1)
        self._saving: Future[None] | None = None

    def tick(self, now: float) -> float:
        if self._saving and not self._saving.done():
            return LOOK_AGAIN
        if self._saving and self._saving.exception() and abs(now - self._tried_at) < AFTER_FAILURE:
            self._saving.result()  # raises, which keeps it in status
        hourly = [each.at for each in generations.listing(self.office.place) if each.kind == "hourly"]
        recent = any(0 <= now - at < generations.HOUR for at in hourly)
        changed = events.latest(self.store) != self._saved_up_to
        if changed and not recent and self.store.value("SELECT 1 FROM messages LIMIT 1"):
            self._tried_at = now
            self._saving = self._worker.submit(self._save)
        return LOOK_AGAIN

    def close(self) -> None:
        self._worker.shutdown()

    def _save(self) -> None:
        place = self.office.place
        with closing(Store(place.home, self.store.now)) as store:
            latest = events.latest(store)
            generations.save(store, place, "hourly")
        self._saved_up_to = latest


DUTY = Generations
