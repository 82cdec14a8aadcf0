"""The daemon's verbs, which are postman's own under other words."""

from postman import __version__, cli
from postman.cli.call import Call, write_json
from postman.compat.flags import verb
from postman.daemon import control
from postman.store.folder import StateFolder


@verb()
def start(call: Call) -> int:
    """Start the daemon in the background, and return once it is ready."""
    given = [(flag, call.values[key]) for flag, key in (("--config", "config"), ("--session", "team"))]
    return min(1, cli.run(["start", *(f"{flag}={value}" for flag, value in given if value)]))


@verb()
def stop(call: Call) -> None:
    """Stop the daemon. Mail and open requests stay."""
    write_json({"status": "stopped" if control.stop(StateFolder(call.place.home)) else "not_running"})


@verb()
def version(call: Call) -> None:
    """Print postman's version."""
    write_json({"name": "tmux-a2a-postman", "version": __version__, "served_by": "postman"})
