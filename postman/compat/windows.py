"""What tmux shows where. A status bar asks every few seconds, so libtmux is too slow to import."""

from __future__ import annotations

import os

from postman.lean import NamedTuple
from postman.office import place
from postman.panes import marks
from postman.store import members

TYPE_CHECKING = False
if TYPE_CHECKING:
    from postman.office.office import Office

_FORMAT = "#{pane_id} #{session_id} #{window_index} #{pane_index} #{socket_path},#{pid}"


class Window(NamedTuple):
    session: int  # its place in tmux's list of sessions
    window: int
    pane: int


def windows(office: Office) -> dict[str, Window]:
    """By pane id, for the caller's tmux server. Empty when tmux cannot be asked."""
    bound = {(member.pane, member.server) for member in members.everyone(office.store) if member.pane}
    sessions: dict[str, int] = {}
    found = {}
    for line in _list_panes(_FORMAT) if bound else ():
        pane, session, window, index, server = line.split(" ", 4)
        number = sessions.setdefault(session, len(sessions))
        if (pane, server) in bound:
            found[pane] = Window(number, int(window), int(index))
    return found


def team_of(session: str, config: str | None) -> str | None:
    """A team keeps its name whatever its session is called. None leaves it to the caller's own pane."""
    form = f"#{{pane_id}} #{{{marks.team_option(place.find(config).home)}}} #{{session_name}}"
    panes = {
        pane: team
        for pane, team, name in (line.split(" ", 2) for line in _list_panes(form))
        if name == session
    }
    if team := marks.team_in(next(iter(panes.values()), "")):
        return team
    return None if os.environ.get("TMUX_PANE") in panes else session


def _list_panes(form: str) -> list[str]:
    return marks.output(["tmux", "-u", "list-panes", "-aF", form]).split("\n")[:-1]
