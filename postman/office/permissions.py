"""The record of each permission that an agent's CLI asks for: the exact call, and how it ended.

Both are files in the user's state folder, which a sandboxed agent cannot write. The hook that asks holds a
lock on its question for as long as it waits. An ending is linked into place, so only the first one counts.
`status` reads these, so this file imports nothing slow.
"""

from __future__ import annotations

import fcntl
import os

from postman.address import Address
from postman.lean import NamedTuple, dumps, loads
from postman.runtimes.hook_formats import QUESTIONS
from postman.store.folder import StateFolder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from postman.office.locate import OfficePaths

DOOR = "permission"  # of the request in the person's inbox
KEPT = 86400  # seconds for which an ending can be looked up
_ASKED, _ENDED = "permissions/asked", "permissions/ended"


class Permission(NamedTuple):
    """One tool call that waits for a person, or did."""

    id: str  # also that of the request in the person's inbox
    home: str  # the office's state folder
    member: Address
    tool: str
    input: Any
    summary: str  # the tool and its main argument, cut to a line
    folder: str
    asked_at: float
    deny_at: float
    subagent: str = ""
    need: str = ""  # what the CLI asks about, where that is more than the use of the tool
    state: str = "waiting"  # then allowed, denied, timed_out, or withdrawn: the CLI waits no longer
    by: str = ""  # who decided
    comment: str = ""
    ended_at: float = 0.0

    @property
    def shown(self) -> str:
        """The whole call as inert text. No value can pass for another field, as its lines are indented."""
        given = self.input if isinstance(self.input, dict) else {"input": self.input}
        fields = [shown_field(key, value) for key, value in given.items() if self.input is not None]
        where = f" in {_spelled_out(self.folder)}" if self.folder else ""
        need = f" ({_spelled_out(self.need)})" if self.need else ""
        who = self.member.label("main")
        return "\n".join([f"{who} asks to use {_spelled_out(self.tool)}{need}{where}:", "", *fields]).strip()

    @property
    def asking(self) -> str:
        """The detail of its member's state."""
        return f"it asks to use {self.summary}"

    @property
    def outcome(self) -> str:
        """Its state in words."""
        return {
            "waiting": "waiting for a person",
            "allowed": f"allowed by {self.by}",
            "denied": f"denied by {self.by}",
            "timed_out": "denied, as nobody answered in time",
            "withdrawn": "answered in the pane, or given up by the agent",
        }[self.state]


def shown_field(key: str, value: object) -> str:
    """Return one field of a call as indented, inert text."""
    lines = [_spelled_out(line) for line in (value if isinstance(value, str) else dumps(value)).split("\n")]
    return f"    {_spelled_out(key)}:" + ("\n        " if lines[1:] else " ") + "\n        ".join(lines)


def _spelled_out(line: str) -> str:
    """Return the line with an escape for each character that a person could not see."""
    return "".join(char if char.isprintable() or char == "\t" else ascii(char)[1:-1] for char in line)


def waiting(paths: OfficePaths) -> list[Permission]:
    """Return the permissions that a hook waits for now, oldest first."""
    found = [get(paths, id) for id in asked_ids(paths)]
    still = [each for each in found if each and each.state == "waiting"]
    return sorted(still, key=lambda each: each.asked_at)


def get(paths: OfficePaths, id: str) -> Permission | None:
    """Return that permission as it stands, or None if this office has none by that id."""
    if not (id.isascii() and id.isalnum() and len(id) < 64):
        return None
    # In this order, as the question is removed once its ending is in place.
    asked, held = _read(paths, _ASKED, id)
    if ended := _read(paths, _ENDED, id)[0]:
        return ended
    return asked._replace(state="withdrawn") if asked and not held else asked


def denied_by_reply(paths: OfficePaths, id: str) -> bool:
    """True if a plain reply to that request denies a call. To an agent's question, it is the answer."""
    found = get(paths, id)
    return bool(found and found.tool not in QUESTIONS and found.state in ("waiting", "denied"))


def asked_ids(paths: OfficePaths) -> list[str]:
    """Return the ids of the questions that are not cleared away yet, of any office with this chart."""
    return _ids(paths, _ASKED)


def known_ids(paths: OfficePaths) -> Iterator[str]:
    """Yield the id of every permission on record. An ended one counts, as a person may still mean it."""
    for folder in (_ASKED, _ENDED):
        yield from _ids(paths, folder)


def ended(paths: OfficePaths) -> Iterator[Permission]:
    """Yield the permissions that ended within about the last day."""
    return filter(None, (_read(paths, _ENDED, id)[0] for id in _ids(paths, _ENDED)))


def put(paths: OfficePaths, permission: Permission) -> int:
    """Record a question. Returns a descriptor: the question waits until that is closed."""
    os.makedirs(paths.private, 0o700, exist_ok=True)
    folder, aside = StateFolder(paths.private), f"{_ASKED}/.{permission.id}"
    folder.write(aside, _encoded(permission))
    lock = folder.open(aside)
    fcntl.flock(lock, fcntl.LOCK_EX)
    os.rename(folder.join(aside), folder.join(f"{_ASKED}/{permission.id}"))
    return lock


def end(paths: OfficePaths, permission: Permission) -> bool:
    """Record how a permission ended. Returns False if another ending came first."""
    folder, aside = StateFolder(paths.private), f"{_ENDED}/.{os.urandom(8).hex()}"
    folder.write(aside, _encoded(permission))
    try:
        os.link(folder.join(aside), folder.join(f"{_ENDED}/{permission.id}"))
    except FileExistsError:
        return False
    finally:
        folder.remove(aside)
    folder.remove(f"{_ASKED}/{permission.id}")
    return True


def ending(paths: OfficePaths, id: str) -> Permission | None:
    return _read(paths, _ENDED, id)[0]


def forget(paths: OfficePaths, before: float = 0.0, node: str = "") -> None:
    """Delete the endings from before that time, and all those of that node."""
    for each in list(ended(paths)):
        if each.ended_at < before or each.member.node == node:
            StateFolder(paths.private).remove(f"{_ENDED}/{each.id}")


def _ids(paths: OfficePaths, inside: str) -> list[str]:
    try:
        return [name for name in os.listdir(f"{paths.private}/{inside}") if not name.startswith(".")]
    except OSError:  # nothing was ever asked, or a sandbox hides the user's state folder
        return []


def _encoded(permission: Permission) -> bytes:
    return dumps(permission._asdict()).encode(errors="surrogatepass")


def _read(paths: OfficePaths, inside: str, id: str) -> tuple[Permission | None, bool]:
    """Return a record of this office, and whether a live process holds its lock."""
    try:
        with open(f"{paths.private}/{inside}/{id}", "rb") as file:
            fields, held = loads(file.read().decode(errors="surrogatepass")), False
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                held = True
        permission = Permission(**fields | {"member": Address(*fields["member"])})
    except (OSError, ValueError, TypeError, KeyError):
        return None, False
    return permission if permission.home == paths.home else None, held
