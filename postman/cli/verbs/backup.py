import os

from postman.cli.call import Call
from postman.cli.verb import Flag, verb
from postman.errors import BadInput
from postman.office import generations
from postman.store import snapshot
from postman.text import quoted


@verb("Upkeep", Flag("path", "A new file; by default, one beside the daemon's own copies.", "FILE"))
def backup(call: Call, path: str | None) -> None:
    """Make a consistent copy of the store, even while it is in use."""
    office = call.office
    if not path:
        path = generations.save(office.store, office.place, "backup").path
    elif os.path.lexists(path) or not os.path.isdir(os.path.dirname(os.path.abspath(path))):
        raise BadInput("bad_backup", f"cannot write {path}; name a new file in a folder that exists")
    else:
        snapshot.write(office.store, path := os.path.abspath(path))
    call.result({"file": path}, f"saved; to go back to it: postman restore {quoted(path)}")
