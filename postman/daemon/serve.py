"""The daemon's life: take the office's lock, run the loop, and come back if the store is deleted under it."""

import fcntl
import logging
import os
import signal
import time
from collections.abc import Callable
from contextlib import closing, suppress

from postman.daemon.control import STOP
from postman.daemon.loop import Loop
from postman.errors import MachineFault, PostmanError
from postman.office import generations
from postman.office.office import Office
from postman.office.place import Place
from postman.store import journal, locks, problems
from postman.store.address import MAIN, postman_itself
from postman.store.database import Store
from postman.store.problems import Trouble
from postman.text import quoted

log = logging.getLogger("postman")


def serve(place: Place, on_ready: Callable[[], object] = lambda: None) -> None:
    """Returns once it is told to stop."""
    logging.basicConfig(format="%(asctime)s %(name)s: %(message)s")
    log.setLevel(logging.INFO)
    for name in ("POSTMAN_NODE", "POSTMAN_TEAM", "TMUX_PANE"):  # it is not the pane that it was started from
        os.environ.pop(name, None)
    saved = None
    while True:
        with Office(place, MAIN, door="daemon") as office:
            if saved:
                message = (
                    f"the store was deleted or replaced while in use; `postman restore {quoted(saved)}` "
                    "brings back what it held, and `postman cancel --all` starts afresh"
                )
                problems.report(office.store, "store", [Trouble("store_replaced", message)])
            try:
                return _run(office, on_ready)
            except MachineFault as fault:
                if fault.code != "store_gone":
                    raise
                saved = generations.save(office.store, place, "rescued").path  # the last way to reach it
                log.warning("%s; a copy is in %s", fault, saved)
        if not os.path.exists(place.chart):  # the project itself is gone
            return None


def _run(office: Office, on_ready: Callable[[], object]) -> None:
    store = office.store
    stopping: list[int] = []
    with open(_take_lock(store), "r+b", buffering=0) as lock:
        store.folder.remove(STOP)
        lock.truncate(0)
        store.run("DELETE FROM problems WHERE source != 'store'")
        with closing(Loop(office)) as loop:
            for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
                signal.signal(number, lambda number, _: _interrupt(stopping, number, store))
            _round(loop)
            journal.record(store, postman_itself(), "daemon_started", pid=os.getpid())
            lock.write(b"%d\n" % os.getpid())  # it says "ready", so nothing that can fail comes after
            on_ready()
            while not stopping and not os.path.lexists(store.folder.join(STOP)):
                loop.rest()
                _round(loop)
                _check_lock(store, lock.fileno())
        store.folder.remove(STOP)
        lock.truncate(0)
        with suppress(MachineFault):
            journal.record(store, postman_itself(), "daemon_stopped")


def _interrupt(stopping: list[int], number: int, store: Store) -> None:
    stopping.append(number)
    with suppress(OSError, PostmanError):
        store.folder.ring()  # not the loop's own event: a signal may land while its lock is held


def _round(loop: Loop) -> None:
    """A full disk or a held lock passes, so the daemon outlives them."""
    try:
        loop.round()
    except MachineFault as fault:
        if fault.code == "store_gone":
            raise
        log.error("%s", fault)
        time.sleep(1)


def _take_lock(store: Store) -> int:
    lock = store.folder.open(f"locks/{locks.DAEMON}", os.O_RDWR | os.O_CREAT)
    for _ in range(50):  # every `status` holds it for an instant, to see whether we do
        with suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return lock
        time.sleep(0.02)
    os.close(lock)
    raise MachineFault("daemon_running", "this office's daemon is running already; `postman stop` ends it")


def _check_lock(store: Store, lock: int) -> None:
    """With the file deleted, a second daemon could start beside this one."""
    if not os.fstat(lock).st_nlink:
        time.sleep(0.5)  # whatever deleted it is probably about to delete the store
        store.check_in_place()
        raise MachineFault("lock_gone", f"{store.folder.join('locks')} was deleted; run `postman start`")
