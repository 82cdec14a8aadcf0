import os
import shlex
import shutil
import sys
import sysconfig
from pathlib import Path

from postman.cli.call import Call
from postman.cli.verb import JSON, Flag, verb
from postman.errors import BadInput

NAME = "tmux-a2a-postman"
HEADER = b"#!/bin/sh\n# Written by `postman shim`; `postman shim --remove` takes it away.\n"


@verb(
    "Upkeep",
    Flag("--dir", "The folder for it, in place of ~/.local/bin.", "DIR", to="folder"),
    Flag("--remove", "Take it away again."),
    common=(JSON,),
)
def shim(call: Call, folder: str | None, remove: bool) -> None:
    """Put a `tmux-a2a-postman` command on PATH that uses postman. It never replaces the real one."""
    path = Path(os.path.abspath(os.path.expanduser(folder) if folder else _usual_folder()), NAME)
    if os.path.lexists(path) and not _is_ours(path):
        fix = "move it away, or name a folder earlier on PATH with --dir"
        raise BadInput("not_our_shim", f"{path} was not written by postman, and was left alone; {fix}")
    if remove:
        said = f"removed {path}" if path.exists() else f"there is no {path}"
        path.unlink(missing_ok=True)
        call.result({"path": str(path), "on_path": False}, said)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    # Not `-m`, which imports as much again as the command itself.
    command = shlex.join([sys.executable, "-P", "-c", "from postman.compat import main; main()"])
    path.write_bytes(HEADER + os.fsencode(f'exec {command} "$@"\n'))
    path.chmod(0o755)
    found = shutil.which(NAME)
    on_path = bool(found and path.samefile(found))
    if not on_path:
        cause = f"{found} comes first on PATH" if found else f"{path.parent} is not on PATH"
        call.warn(f'{cause}; run: export PATH={shlex.quote(str(path.parent))}:"$PATH"')
    call.result({"path": str(path), "on_path": on_path}, f"wrote {path}")


def _usual_folder() -> str:
    """~/.local/bin, unless only the folder of the `postman` command is on PATH."""
    users, ours = os.path.expanduser("~/.local/bin"), sysconfig.get_path("scripts")
    listed = [os.path.normpath(folder) for folder in os.get_exec_path()]
    return ours if users not in listed and ours in listed and os.access(ours, os.W_OK) else users


def _is_ours(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(HEADER)) == HEADER
