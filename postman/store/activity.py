"""What each member's hooks last said that its agent is doing.

It changes with every tool call, so it is a small file that is rewritten in place: a hook neither syncs nor
waits for the store's write lock. A record that is lost or garbled counts as no word from the hooks.
"""

from __future__ import annotations

import fcntl
import os

from postman.lean import NamedTuple, dumps, loads

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Collection

    from postman.address import Address
    from postman.store.folder import StateFolder

FOLDER = "activity"
LONGEST_RECORD = 65536  # bytes
LATEST = 1e11  # no real time is later, and a later one could not be formatted


class Activity(NamedTuple):
    """What one agent's hooks last said. A time of 0 is unknown."""

    state: str = ""  # idle, working or waiting; empty before the first hook, and after the session's end
    since: float = 0.0
    progress_at: float = 0.0  # the time of its last event
    doing: str = ""  # the tool that runs or waits for permission, and its main argument
    last_words: str = ""  # what the model said at the end of its last turn
    cause: str = ""  # why its turn failed, until the model answers again
    until: float = 0.0  # when that cause ends
    detail: str = ""  # the cause in the CLI's own words
    failed_at: float = 0.0  # when that cause was last met
    well_at: float = 0.0  # when its session began or its model last answered; older failures are over
    words_at: float = 0.0  # when `last_words` were said


def get(folder: StateFolder, member: Address) -> Activity:
    return _parse(*folder.read_each(FOLDER, [file_name(member)], LONGEST_RECORD))


class Follower:
    """Reads many members' records again and again, and parses only those that have changed."""

    def __init__(self, folder: StateFolder) -> None:
        self._folder = folder
        self._parsed: dict[bytes, Activity] = {}

    def read(self, members: Collection[Address]) -> dict[Address, Activity]:
        texts = self._folder.read_each(FOLDER, [file_name(member) for member in members], LONGEST_RECORD)
        self._parsed = {text: self._parsed.get(text) or _parse(text) for text in set(texts)}
        return {member: self._parsed[text] for member, text in zip(members, texts, strict=True)}


def update(folder: StateFolder, member: Address, change: Callable[[Activity], Activity]) -> None:
    """Replace the record with `change(record)`, and tell the daemon if the state or its cause is new."""
    file = folder.open(_path(member), os.O_RDWR | os.O_CREAT)
    try:
        fcntl.flock(file, fcntl.LOCK_EX)  # the hooks of parallel tool calls run at once
        old = _parse(os.pread(file, LONGEST_RECORD, 0))
        new = change(old)
        # One write, padded to cover the old record, so that a reader needs no lock.
        os.pwrite(file, dumps(new._asdict()).encode(errors="replace").ljust(os.fstat(file).st_size), 0)
    finally:
        os.close(file)
    if (new.state, new.cause, new.until) != (old.state, old.cause, old.until):
        folder.ring()


def clear(folder: StateFolder, member: Address) -> None:
    folder.remove(_path(member))


def delete(folder: StateFolder, node: str) -> None:
    """Delete the records of a node's members, in every team."""
    records = folder.directory(FOLDER, create=True)
    try:
        for name in os.listdir(records):
            if f":{node}#" in name:
                folder.remove(f"{FOLDER}/{name}")
    finally:
        os.close(records)


def file_name(member: Address) -> str:
    return f"{member.team}:{member.node}#{member.member}".replace("/", "%2f")


def _path(member: Address) -> str:
    return f"{FOLDER}/{file_name(member)}"


def _parse(text: bytes) -> Activity:
    """Return the record in a file's text. An agent can write there, so each field is checked."""
    try:
        given = loads(text.decode() or "{}")
    except (ValueError, RecursionError):
        return Activity()
    fields = given if isinstance(given, dict) else {}
    return Activity(*(_checked(fields.get(name), blank) for name, blank in Activity()._asdict().items()))  # type: ignore[arg-type]


def _checked(value: object, blank: str | float) -> str | float:
    if isinstance(blank, str):
        return value if isinstance(value, str) else blank
    return value if isinstance(value, (int, float)) and 0 <= value < LATEST else blank
