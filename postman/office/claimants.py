"""Two live agents that claim one pane.

Plain `codex` runs every window's commands in one background server, with the environment of the pane that
started it. Only the conversation's id differs, and Codex holds a file lock for each live conversation.
"""

from __future__ import annotations

import fcntl
import os

from postman.errors import BadInput, MachineFault
from postman.office.place import own_pane

TYPE_CHECKING = False
if TYPE_CHECKING:
    from postman.store.database import Store


def refuse_shared_pane(store: Store) -> None:
    session, here = os.environ.get("CODEX_SESSION_ID") or os.environ.get("CODEX_THREAD_ID"), own_pane()
    codex = os.environ.get("CODEX_HOME") or os.path.expanduser("~/.codex")
    # An agent that postman launched has no part in that server.
    if not session or not here or "POSTMAN_AGENT" in os.environ or not _has_shared_server(codex):
        return
    pane = " ".join(here)
    known = [each for (each,) in store.rows("SELECT session FROM claimants WHERE pane = ?", pane)]
    rivals = [each for each in known if each != session and _is_live(codex, each)]
    if {*known} != {session, *rivals}:
        _record(store, pane, [session, *rivals])
    if rivals:
        raise BadInput(
            "no_identity",
            f"two live Codex conversations claim pane {here[1]}: plain `codex` shares one server, so "
            "postman cannot tell them apart. Start each with `postman exec NODE`, or `codex --no-daemon`",
        )


def _has_shared_server(codex: str) -> bool:
    return os.path.lexists(f"{codex}/app-server-control/app-server-control.sock")


def _is_live(codex: str, session: str) -> bool:
    try:
        with open(f"{codex}/thread-writer-locks/{os.path.basename(session)}.lock", "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _record(store: Store, pane: str, sessions: list[str]) -> None:
    try:
        with store.transaction():
            store.run("DELETE FROM claimants WHERE pane = ?", pane)
            for session in sessions:
                store.run("INSERT INTO claimants VALUES (?, ?)", pane, session)
    except MachineFault:
        pass  # a read-only sandbox may still read
