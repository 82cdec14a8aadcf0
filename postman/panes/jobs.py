"""The programs that have a pane's keyboard. tmux names only the outermost, which may be a wrapper."""

from __future__ import annotations

import os
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

SHELLS = re.compile(r"-?((r?ba|da|a|z|[mo]?k|t?c|fi|ya|pw|xon|elvi)?sh|nu|busybox)[-.\d]*(\.exe)?")
# These, like a shell's script, pass every key on to the program that they start.
_WRAPPERS = re.compile(
    r"(sudo|doas|su|runuser|script|time|timeout|rlwrap|npm|npx|bunx|uvx?|caffeinate)( .*)?"
)
_TAKES_A_VALUE = ("-o", "+o", "-O", "+O", "--rcfile", "--init-file", "-C", "--init-command")
_HAS_PROC = os.path.exists("/proc/self/stat")
_DEEPEST = 8


class Program(NamedTuple):
    pid: int
    argv: list[str]  # empty if it has just ended
    leads: bool  # it is a terminal's foreground job, and not something that runs within one

    @property
    def name(self) -> str:
        return os.path.basename("".join(self.argv[:1]))

    @property
    def is_shell_prompt(self) -> bool:
        return self.leads and bool(SHELLS.fullmatch(self.name)) and takes_commands(self.argv)


def foreground(pane_pid: int) -> list[Program]:
    """The pane's foreground job, then whatever each wrapper or script is running in turn."""
    job = _leader(pane_pid)
    chain = [Program(job, _argv(job), leads=True)]
    while len(chain) < _DEEPEST and _wraps(chain[-1]) and (child := newest_child(chain[-1].pid)):
        inner = _leader(child) or job  # another job, if the wrapper has opened a terminal of its own
        pid = child if inner == job else inner
        chain.append(Program(pid, _argv(pid), leads=inner != job))
        job = inner
    return chain


def takes_commands(shell: list[str]) -> bool:
    """Whether a shell with this command line runs what is typed, as against running a script."""
    words = iter(shell[1:])
    for word in words:
        if word in _TAKES_A_VALUE:
            next(words, "")
        elif re.fullmatch(r"-[a-zA-Z]*[is][a-zA-Z]*|--interactive", word):
            return True
        elif word and word[0] not in "-+" and not SHELLS.fullmatch(os.path.basename(word)):
            return False
    return True


def _wraps(program: Program) -> bool:
    script = SHELLS.fullmatch(program.name) and not program.is_shell_prompt
    return bool(script or _WRAPPERS.fullmatch(program.name))


def _leader(pid: int) -> int:
    """The leader of the foreground job on that process's terminal, or 0."""
    if _HAS_PROC:
        return _number(_read(f"/proc/{pid}/stat").rpartition(")")[2].split()[5:6])
    return _number(_ask("ps", "-o", "tpgid=", "-p", str(pid)))


def _argv(pid: int) -> list[str]:
    if _HAS_PROC:
        return [word for word in _read(f"/proc/{pid}/cmdline").split("\0") if word]
    return _ask("ps", "-ww", "-o", "args=", "-p", str(pid)) if pid else []


def newest_child(pid: int) -> int:
    if _HAS_PROC:
        return _number(_read(f"/proc/{pid}/task/{pid}/children").split())
    return _number(_ask("pgrep", "-n", "-P", str(pid)))


def _number(words: list[str]) -> int:
    return int(words[-1]) if words and words[-1].isdecimal() else 0


def _read(path: str) -> str:
    try:
        return os.fsdecode(Path(path).read_bytes())
    except OSError:
        return ""


def _ask(*command: str) -> list[str]:
    try:
        return os.fsdecode(subprocess.run(command, capture_output=True, timeout=5).stdout).split()
    except (OSError, subprocess.SubprocessError):
        return []
