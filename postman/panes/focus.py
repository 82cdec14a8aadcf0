"""Bringing a pane in front of the person."""

import os

from postman.errors import BadInput
from postman.panes.server import Server


def jump(server_id: str, pane: str) -> str:
    """Returns the session to attach to, when the caller is outside tmux and so cannot be taken there.

    Both arguments come from the store, so they are only compared with what the caller's own server says.
    """
    server = Server()
    listed = server.run(["list-panes", "-a", "-F", "#{socket_path},#{pid} #{pane_id} #{session_name}"])
    wanted = f"{server_id} {pane} "
    session = next((line.removeprefix(wanted) for line in listed if line.startswith(wanted)), None)
    if session is None:
        raise BadInput("no_pane", f"pane {pane} is gone, or is on another tmux server")
    server.run(["select-window", "-t", pane], ["select-pane", "-t", pane])
    if not (os.environ.get("TMUX") and server.run(["list-clients"])):
        return session
    server.run(["switch-client", "-t", pane])
    return ""
