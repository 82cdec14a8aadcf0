"""Whole copies of the store. They go through SQLite, because the file alone is not all of it."""

import os
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from postman.errors import BadInput
from postman.store import database
from postman.store.address import new_id
from postman.store.database import Store


def write(source: sqlite3.Connection, path: str) -> None:
    """One consistent file, which appears whole or not at all. Writers carry on meanwhile."""
    aside = os.path.join(os.path.dirname(path), new_id(".part-"))
    try:
        os.close(os.open(aside, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
        with closing(sqlite3.connect(aside)) as copy:
            source.backup(copy)
        os.rename(aside, path)
    except sqlite3.Error as error:
        raise database.fault(path, error) from error
    finally:
        for leftover in ("", "-journal", "-wal", "-shm"):
            with suppress(FileNotFoundError):
                os.unlink(aside + leftover)


def open_sound(path: str) -> sqlite3.Connection:
    """A copy that this postman can go back to."""
    if not os.path.isfile(path):
        raise BadInput("bad_backup", f"there is no file {path}")
    copy = sqlite3.connect(f"{Path(path).absolute().as_uri()}?mode=rw", uri=True)
    try:
        version = copy.execute("PRAGMA user_version").fetchone()[0]
        sound = copy.execute("PRAGMA integrity_check(1)").fetchone()[0] == "ok"
        copy.execute("SELECT seq, thread FROM messages LIMIT 1").fetchall()
    except sqlite3.Error:
        version, sound = 0, False
    if not sound or not 1 <= version <= database.VERSION:
        copy.close()
        cause = (
            "is from a newer postman"
            if version > database.VERSION
            else "is damaged, or is not a postman store"
        )
        raise BadInput("bad_backup", f"{path} {cause}; nothing was changed")
    return copy


def overwrite(store: Store, copy: sqlite3.Connection) -> None:
    """One transaction, so that a crash or another process sees all of the old store or all of the new."""
    try:
        copy.backup(store.connection)
    except sqlite3.Error as error:
        raise database.fault(store.path, error) from error
