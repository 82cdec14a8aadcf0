"""List a server's panes, mark them, and open new ones: each with a border, and with room for 80x24."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import count
from math import ceil
from typing import NamedTuple
from urllib.parse import quote, unquote

from postman.errors import MachineFault
from postman.tmux.options import MADE, NAME, PIN, STATE, STUCK, office_key, team_in, team_option
from postman.tmux.server import Command, NoServer, Server, literal

COLUMNS, ROWS = 80, 24
BORDER = (
    f" #{{?{NAME},#[bold]#{{{NAME}}}#[nobold],#{{pane_title}}}} "
    f"#{{?{STUCK},#[fg=red]#[bold],}}#{{?{STATE},· #{{{STATE}}} ,}}#[default]"
)

# A new pane idles in this until it is pinned and kept open, so that an agent that dies at once leaves its
# error on the screen.
_IDLE = ["cat", "-"]
_PRINT = ["-d", "-P", "-F", "#{session_id} #{pane_id} #{window_width} #{window_height}"]
_TMUX_SETS = ("TMUX", "TMUX_PANE", "TERM", "TERM_PROGRAM", "TERM_PROGRAM_VERSION", "PWD", "COLUMNS", "LINES")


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


def list_panes(server: Server, home: str) -> list[Pane]:
    """Return the panes as the office at `home` sees them, from one tmux call; none when no server runs."""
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
    for pane in filter(None, (_pane(line, len(fields), home) for line in lines)):
        # A linked window is listed once for each of its sessions; one that has a team counts.
        if not (pane.id in panes and panes[pane.id].team):
            panes[pane.id] = pane
    return list(panes.values())


def pinning(pane: str, pin: Pin) -> list[Command]:
    value = ",".join(quote(field, errors="surrogateescape") for field in pin)
    return [
        ["set-option", "-p", "-t", pane, PIN, value],
        ["set-option", "-p", "-t", pane, NAME, pin.name],
        ["select-pane", "-t", pane, "-T", literal(pin.name.partition("#")[0])],
    ]


def unpinning(pane: str) -> list[Command]:
    """Return the commands that unpin a pane. The title goes too, or it would bind the pane again."""
    unset: list[Command] = [["set-option", "-pu", "-t", pane, option] for option in (PIN, NAME, STATE, STUCK)]
    return [*unset, ["select-pane", "-t", pane, "-T", ""]]


def claiming(session: str, home: str, team: str) -> Command:
    return ["set-option", "-t", session, team_option(home), team.encode().hex()]


def _own_command(pane: str, home: str) -> Command:
    return ["set-option", "-p", "-t", pane, MADE, office_key(home)]


@lru_cache(maxsize=1024)  # the daemon lists the same lines every two seconds
def _pane(line: str, fields: int, home: str) -> Pane | None:
    if len(row := line.split("\t", fields - 1)) < fields:
        return None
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


def grid(panes: int, width: int, height: int) -> list[int]:
    """Return how many of `panes` go in each row of the next window. Windows get even shares.

    A border takes a column, and a name a row.
    """
    across, down = max(1, (width + 1) // (COLUMNS + 1)), max(1, height // (ROWS + 1))
    panes = ceil(panes / ceil(panes / (across * down)))
    rows = ceil(panes / across)
    return [(panes + row) // rows for row in range(rows)]


def free_name(wanted: str, taken: Sequence[str]) -> str:
    base = re.sub(r"[^\w-]+", "-", wanted).strip("-") or "postman"
    return next(name for n in count(1) if (name := base if n == 1 else f"{base}-{n}") not in taken)


def open_panes(
    server: Server, pins: Sequence[Pin], session: str = "", name: str = "", size: tuple[int, int] = (0, 0)
) -> tuple[str, list[str]]:
    """Open an idle pane for each pin in new windows of `session`, or of a new session called `name`.

    Returns the session's id and the panes' ids.
    """
    panes: list[str] = []
    while waiting := pins[len(panes) :]:
        session, first, width, height = _new_window(server, session, name, size)
        rows = grid(len(waiting), width, height)
        opened = _tile(server, first, rows, width, height)
        commands = [claiming(session, pins[0].home, pins[0].team)]
        commands += _name_commands(first, [pin.name for pin in waiting[: len(opened)]])
        for pane, pin in zip(opened, waiting, strict=False):
            commands += [*pinning(pane, pin), _own_command(pane, pin.home)]
            commands.append(["set-option", "-p", "-t", pane, "remain-on-exit", "on"])
        server.source(*commands)
        panes += opened
    return session, panes


def share_environment(server: Server, session: str, env: Mapping[str, str]) -> None:
    """Give the session's new programs `env`, and nothing left from whoever started the server."""
    shown = server.run(["show-environment", "-g"], ["show-environment", "-t", session])
    stale = {found[1] for line in shown if (found := re.match(r"(\w+)=", line))} - env.keys()
    setting = ["set-environment", "-t", session]
    server.source(
        *([*setting, "-r", name] for name in stale if name not in _TMUX_SETS),
        *([*setting, "--", name, value] for name, value in env.items() if name and name not in _TMUX_SETS),
    )


def respawning(pane: str, argv: Sequence[str], folder: str = "") -> Command:
    """Return the command that restarts a pane. tmux runs an `argv` of two words or more without a shell."""
    return ["respawn-pane", "-k", "-t", pane, *(["-c", literal(folder)] if folder else []), "--", *argv]


def _new_window(server: Server, session: str, name: str, size: tuple[int, int]) -> tuple[str, str, int, int]:
    if session:
        [made] = server.run(["new-window", "-t", f"{session}:", *_PRINT, *_IDLE])
        session, pane, width, height = made.split()
        return session, pane, int(width), int(height)
    size = max(size[0], COLUMNS), max(size[1], ROWS + 1)
    shape, target = ["-x", str(size[0]), "-y", str(size[1])], ["-t", f"={name}:"]
    printed = server.run(
        ["new-session", "-s", literal(name), *shape, *_PRINT, *_IDLE],
        ["set-option", *target, "destroy-unattached", "off"],
        ["resize-window", *target, *shape],  # tmux 3.2a gives a session's first window 80x23 regardless
        ["set-option", "-wu", *target, "window-size"],
    )
    session, pane = printed[-1].split()[:2]
    return session, pane, *size


def _tile(server: Server, first: str, rows: list[int], width: int, height: int) -> list[str]:
    starts = _split(server, first, "-v", len(rows), height - 1)
    return [
        pane for start, n in zip(starts, rows, strict=True) for pane in _split(server, start, "-h", n, width)
    ]


def _split(server: Server, pane: str, direction: str, parts: int, room: int) -> list[str]:
    panes = [pane]
    for left in range(parts, 1, -1):
        room -= (room + 1) // left  # one even share and its border
        [made] = server.run(["split-window", direction, "-t", panes[-1], "-l", str(room), *_PRINT, *_IDLE])
        panes.append(made.split()[1])
    return panes


def _name_commands(window: str, names: list[str]) -> list[Command]:
    """Return the commands that name a window after its panes, and show each pane's border."""
    label = names[0] if len(names) == 1 else f"{names[0]}+{len(names) - 1}"
    return [
        ["rename-window", "-t", window, "--", literal(label)],
        ["set-option", "-w", "-t", window, "pane-border-format", BORDER],
        ["set-option", "-w", "-t", window, "pane-border-status", "top"],
    ]
