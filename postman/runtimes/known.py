"""The agent CLIs that postman knows, and which of them a pane is running."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Callable
from pathlib import Path

from postman.runtimes import claude, codex, gemini, opencode
from postman.runtimes.runtime import Runtime
from postman.runtimes.screen import Reading, Screen

RUNTIMES = {each.name: each for each in (claude.RUNTIME, codex.RUNTIME, gemini.RUNTIME, opencode.RUNTIME)}

_HAS_PROC = os.path.exists("/proc/self/stat")

# Names that say nothing of the program. On macOS, Claude Code's own installer names its binary by version.
_ANONYMOUS = re.compile(r"node(js|\d+)?|bun|MainThread|\d+\.\d+\.\d+")


def leader(pane_pid: int) -> int:
    """The process that leads the pane's foreground job, or 0 if that cannot be learnt."""
    try:
        if _HAS_PROC:
            return max(0, int(Path(f"/proc/{pane_pid}/stat").read_bytes().rpartition(b")")[2].split()[5]))
        return max(0, int(_ps("tpgid", pane_pid)))
    except (OSError, ValueError, IndexError, subprocess.SubprocessError):
        return 0


def foreground(pane_pid: int) -> list[str]:
    """The command line of the pane's foreground job, or nothing if that cannot be learnt."""
    try:
        if not (pid := leader(pane_pid)):
            return []
        if _HAS_PROC:
            return os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).split("\0")
        return _ps("args", pid).split()
    except (OSError, subprocess.SubprocessError):
        return []


def recognise(command: str, pane_pid: int, ask: Callable[[int], list[str]] = foreground) -> Runtime | None:
    """The CLI in the foreground, given `pane_current_command`. Only a name like `node` costs a look-up."""
    if not _ANONYMOUS.fullmatch(command):
        return _named(command)
    program_and_script = [word for word in ask(pane_pid) if not word.startswith("-")][:2]
    for path in program_and_script:
        for runtime in RUNTIMES.values():
            if _named(path) is runtime or f"/node_modules/{runtime.package}/" in path:
                return runtime
    return None


def read(runtime: Runtime, screen: Screen) -> Reading:
    """What `runtime` shows. A killed agent leaves its screen behind, so the process is checked first."""
    if screen.dead or not (_named(screen.command) is runtime or _ANONYMOUS.fullmatch(screen.command)):
        return Reading("gone")
    return runtime.read(screen)


def _named(path: str) -> Runtime | None:
    return RUNTIMES.get(os.path.basename(path).lstrip(".").removesuffix(".exe").removesuffix(".js"))


def _ps(column: str, pid: int) -> str:
    command = ["ps", "-ww", "-o", f"{column}=", "-p", str(pid)]
    return subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=5).stdout
