"""Keeping each trusted door running in a thread. One that fails shows in status and stops nothing else."""

import logging
import threading
import time
from collections.abc import Callable

from postman.daemon.duties import Duty
from postman.doors.gate import Gate, cause_of, configured, door
from postman.mail import exits
from postman.office.office import Office
from postman.store import problems
from postman.store.address import MAIN
from postman.store.problems import Trouble

log = logging.getLogger("postman")

RETRY = 5.0
STEADY = 2.0  # a door that has run this long has got over its last fault
CLOSING_TIME = 10.0
CALLED_AT_ONCE = ("mcp", "a2a")  # a script calls these as soon as `postman start` returns
OPENING_TIME = 2.0


class Keeper(threading.Thread):
    def __init__(self, gate: Gate, stir: Callable[[], None]) -> None:
        super().__init__(name=f"door {gate.name}", daemon=True)
        self.gate = gate
        self.stir = stir
        self._fault = ""
        self._serving_since: float | None = None

    @property
    def fault(self) -> str:
        since = self._serving_since
        return "" if since and time.monotonic() - since > STEADY else self._fault

    def run(self) -> None:
        while not self.gate.stopping.is_set():
            self._serving_since = time.monotonic()
            try:
                door(self.gate.name).serve(self.gate)
            except BaseException as error:  # uvicorn raises SystemExit
                fault = cause_of(error)
                if fault != self._fault:
                    log.error("the %s door failed: %s", self.gate.name, fault)
                self._fault = fault
            self._serving_since = None
            self.gate.opened.set()
            self.stir()
            self.gate.stopping.wait(RETRY)


class Doors(Duty):
    order = 80

    def __init__(self, office: Office, stir: Callable[[], None]) -> None:
        super().__init__(office, stir)
        self._keepers: dict[str, Keeper] = {}

    def tick(self, now: float) -> float:
        chart = self.office.trusted
        wanted = {  # every host has the same chart, and a chat app takes one gateway
            name: settings
            for name, settings in configured(chart).items()
            if name not in exits.CHAT or exits.is_local(self.store, chart, chart.node(MAIN, name))
        }
        for name, keeper in list(self._keepers.items()):
            if wanted.get(name) != keeper.gate.settings:
                keeper.gate.stopping.set()
            if not keeper.is_alive():  # only now is its port free
                del self._keepers[name]
        for name in wanted.keys() - self._keepers.keys():
            self._keepers[name] = Keeper(Gate(name, self.office.place, wanted[name]), self.stir)
            self._keepers[name].start()
            if name in CALLED_AT_ONCE:
                self._keepers[name].gate.opened.wait(OPENING_TIME)
        faults = {name: keeper.fault for name, keeper in self._keepers.items() if keeper.fault}
        problems.report(
            self.store,
            "doors",
            [Trouble("door", f"the {name} door is down: {faults[name]}") for name in faults],
        )
        closing = any(keeper.gate.stopping.is_set() for keeper in self._keepers.values())
        return 0.1 if closing else 1.0 if faults else float("inf")

    def close(self) -> None:
        for keeper in self._keepers.values():
            keeper.gate.stopping.set()
        for keeper in self._keepers.values():
            keeper.join(CLOSING_TIME)


DUTY = Doors
