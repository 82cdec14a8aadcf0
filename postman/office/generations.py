"""Earlier states of the store, kept in the user's state folder, where `git clean` does not reach."""

import calendar
import os
import re
import shutil
import tempfile
import time
import zlib
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import NamedTuple

from postman.errors import BadInput, MachineFault
from postman.office.place import Place
from postman.store import database, journal, snapshot
from postman.store.address import Actor
from postman.store.database import Store

HOUR, DAY = 3600, 86400
HOURS_KEPT, DAYS_KEPT = 24, 14
SIZE_LIMIT = 1024**3
_TIME = "%Y%m%dT%H%M%S"


class Generation(NamedTuple):
    at: float
    kind: str  # hourly, backup, before-restore or rescued
    path: str
    size: int


def folder(place: Place) -> str:
    """One chart may have several stores, by `--home`."""
    return f"{place.private}/generations-{zlib.crc32(os.fsencode(place.home)):08x}"


def listing(place: Place) -> list[Generation]:
    """Oldest first."""
    found = []
    for entry in os.scandir(folder(place)) if os.path.isdir(folder(place)) else ():
        if named := re.fullmatch(r"(\d{8}T\d{6})(\.\d{3})Z-([a-z-]+)\.db", entry.name):
            at = calendar.timegm(time.strptime(named[1], _TIME)) + float(named[2])
            found.append(Generation(at, named[3], entry.path, entry.stat().st_size))
    return sorted(found)


def save(store: Store, place: Place, kind: str) -> Generation:
    os.makedirs(folder(place), 0o700, exist_ok=True)
    now = store.now()
    path = f"{folder(place)}/{time.strftime(_TIME, time.gmtime(now))}.{int(now % 1 * 1000):03}Z-{kind}.db"
    snapshot.write(store.connection, path)
    return Generation(now, kind, path, os.path.getsize(path))


def expired(generations: Sequence[Generation], now: float, size_limit: int = SIZE_LIMIT) -> list[Generation]:
    """Of the daemon's own: keep a day's hourly ones, then each day's last, newest first while they fit."""
    drop, days, room = [], set(), size_limit
    hourly = sorted((each for each in generations if each.kind == "hourly"), reverse=True)
    for each in hourly:
        day, age = each.at // DAY, now - each.at
        wanted = age < HOURS_KEPT * HOUR or (day not in days and age < DAYS_KEPT * DAY)
        days.add(day)
        if each is hourly[0] or (wanted and each.size <= room):
            room -= each.size
        else:
            drop.append(each)
    return drop


def at(place: Place, moment: float) -> Generation:
    """The last one saved at or before that time, to the second."""
    earlier = [each for each in listing(place) if int(each.at) <= moment]
    if not earlier:
        raise BadInput("no_generation", "no copy of the store is that old; `postman restore` lists them")
    return earlier[-1]


def restore(place: Place, path: str, by: Actor) -> str | None:
    """Go back to that copy. Returns where the present store was saved. Stop the daemon first."""
    with closing(snapshot.open_sound(path)) as copy:
        saved = _save_present(place)
        with closing(Store(place.home)) as store:
            snapshot.overwrite(store, copy)
    with closing(Store(place.home)) as store, store.transaction():
        # Any of them may have been read since the copy was made.
        store.run(
            "UPDATE messages SET redelivered = 1, announced_at = NULL WHERE state IN ('unread', 'claimed')"
        )
        store.run("DELETE FROM problems")
        journal.record(store, by, "restored", source=path)
    return saved


def rewrite(place: Place, change: Callable[[Store], object]) -> None:
    """Make the same change to every generation, leaving nothing of what it deletes in their free pages."""
    for generation in listing(place):
        with tempfile.TemporaryDirectory(dir=folder(place)) as scratch:
            shutil.copyfile(generation.path, f"{scratch}/{database.FILE}")
            try:
                with closing(Store(scratch)) as store:
                    change(store)
                    store.run("VACUUM")
                    snapshot.write(store.connection, generation.path)
            except MachineFault as fault:
                if fault.code != "store_damaged":
                    raise
                os.unlink(generation.path)  # it could never be restored, and may still hold what must go


def _save_present(place: Place) -> str | None:
    path = f"{place.home}/{database.FILE}"
    if not os.path.lexists(path):
        return None
    try:
        with closing(Store(place.home)) as store:
            if store.value("PRAGMA quick_check(1)") == "ok":
                return save(store, place, "before-restore").path
    except MachineFault as fault:
        if fault.code != "store_damaged":
            raise
    aside = tempfile.mkdtemp(prefix="damaged-", dir=place.home)
    for ending in ("-wal", "-shm", ""):
        if os.path.lexists(path + ending):
            os.rename(path + ending, f"{aside}/{database.FILE}{ending}")
    return aside
