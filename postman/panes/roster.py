"""Every pane on a server, from one tmux call, and the commands that mark them."""

from __future__ import annotations

import os
from typing import NamedTuple
from urllib.parse import quote, unquote

from postman.errors import MachineFault
from postman.panes.marks import MADE, NAME, PIN, office_key, team_in, team_option
from postman.panes.server import Command, NoServer, Server, literal


class Pin(NamedTuple):
    chart: str
    home: str
    team: str
    name: str  # `worker`, or `worker#2` in a pool


class Pane(NamedTuple):
    id: str
    server: str  # socket path and pid, as $TMUX begins; pane ids start again with each server
    session: str  # its id, such as $3
    session_name: str
    team: str  # the team that this office has in the pane's session, if any
    pin: Pin | None
    made: bool  # by this office's `up`
    pid: int
    command: str
    dead: bool
    activity: int  # the second of the last output in its window
    title: str

    @property
    def where(self) -> tuple[str, str]:
        return self.server, self.id

    @property
    def process(self) -> tuple[str, str, int]:
        return self.server, self.id, self.pid

    @property
    def socket(self) -> str:
        return self.server.rpartition(",")[0]


def roster(server: Server, home: str) -> list[Pane]:
    """The panes as the office at `home` sees them; none when no server runs."""
    fields = ["pane_id", "socket_path", "pid", "session_id", "session_name", team_option(home), PIN, MADE]
    fields += ["pane_pid", "pane_current_command", "pane_dead", "window_activity", "pane_title"]
    form = "\t".join(f"#{{{field}}}" for field in fields)
    try:
        lines = [] if server.absent else server.run(["list-panes", "-a", "-F", form])
    except MachineFault as fault:
        if isinstance(fault, NoServer) or "no current target" in fault.message:  # or it has no session
            return []
        raise
    panes: dict[str, Pane] = {}
    for row in (line.split("\t", len(fields) - 1) for line in lines):
        # A linked window is listed once for each of its sessions; one that has a team counts.
        if len(row) == len(fields) and not (row[0] in panes and panes[row[0]].team):
            panes[row[0]] = _pane(row, home)
    return list(panes.values())


def pinning(pane: str, pin: Pin) -> list[Command]:
    value = ",".join(quote(field, errors="surrogateescape") for field in pin)
    return [
        ["set-option", "-p", "-t", pane, PIN, value],
        ["set-option", "-p", "-t", pane, NAME, pin.name],
        ["select-pane", "-t", pane, "-T", literal(pin.name.partition("#")[0])],
    ]


def unpinning(pane: str) -> list[Command]:
    """The title goes too, or it would bind the pane again."""
    unset: list[Command] = [["set-option", "-pu", "-t", pane, option] for option in (PIN, NAME)]
    return [*unset, ["select-pane", "-t", pane, "-T", ""]]


def claiming(session: str, home: str, team: str) -> Command:
    return ["set-option", "-t", session, team_option(home), team.encode().hex()]


def owning(pane: str, home: str) -> Command:
    return ["set-option", "-p", "-t", pane, MADE, office_key(home)]


def _pane(row: list[str], home: str) -> Pane:
    pane, socket, server_pid, session, session_name, team, pin, made = row[:8]
    pid, command, dead, activity, title = row[8:]
    pinned = [unquote(field, errors="surrogateescape") for field in pin.split(",")]
    return Pane(
        id=pane,
        server=f"{socket},{server_pid}",
        session=session,
        session_name=session_name,
        team=team_in(team),
        pin=Pin(*pinned) if len(pinned) == len(Pin._fields) else None,
        made=made == office_key(home),
        pid=int(pid or 0),
        command=command,
        dead=dead == "1",
        activity=int(activity or 0),
        title="" if title == os.uname().nodename else title,  # tmux's own default
    )
