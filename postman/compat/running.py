"""The daemon's verbs, which are postman's own under other words."""

from postman import __version__, cli
from postman.cli.call import Call, write_json
from postman.cli.verb import Flag
from postman.compat.flags import verb
from postman.daemon import control
from postman.store.folder import StateFolder


@verb()
def start(call: Call) -> int:
    """Start the daemon in the background, and return once it is ready."""
    given = [f"--{key}={call.values[key]}" for key in ("config", "session") if call.values[key]]
    return min(1, cli.run(["start", *given]))


@verb(Flag("--timeout", "Accepted and ignored.", "SECONDS"))
def stop(call: Call, timeout: str | None) -> None:
    """Stop the daemon. Mail and open requests stay."""
    write_json({"status": "stopped" if control.stop(StateFolder(call.place.home)) else "not_running"})


@verb()
def version(call: Call) -> None:
    """Print postman's version."""
    write_json({"name": "tmux-a2a-postman", "version": __version__, "served_by": "postman"})
