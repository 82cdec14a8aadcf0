"""One file per duty. Each names its class `DUTY`, and the loop finds it here."""

from collections.abc import Callable

from postman.office.office import Office


class Duty:
    """The loop calls `tick` when the bell rings and when the time that it asked for has passed.

    Duties share one thread, so a tick must not block: slow work goes to a thread with an office of its own.
    An exception is shown in status, and the duty is tried again.
    """

    order = 50  # lower goes first
    on_bell = True

    def __init__(self, office: Office, stir: Callable[[], None]) -> None:
        """`stir` may be called from any thread, to have this duty ticked soon."""
        self.office = office
        self.store = office.store
        self.stir = stir
        self._looked = 0.0

    def tick(self, now: float) -> float:
        """Do what is due, and return the most seconds that may pass before the next tick."""
        return float("inf")

    def too_soon(self, now: float, gap: float) -> float:
        """How long until `gap` has passed since the last look. With 0, this counts as the next look."""
        if 0 <= (passed := now - self._looked) < gap:
            return gap - passed
        self._looked = now
        return 0

    def close(self) -> None:
        """End any thread or process that it started."""
