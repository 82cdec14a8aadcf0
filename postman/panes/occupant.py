"""Who is in a pane: an agent CLI, a program with a plain prompt, a shell, or something unknown."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from postman.panes.screen import View
from postman.runtimes import known
from postman.runtimes.runtime import Runtime
from postman.runtimes.screen import Reading

USUAL_PROMPT = r"^([\w.#-]+ ?)?[>❯›»]+ ?$"
SHELLS = re.compile(r"-?((r?ba|da|a|z|[mo]?k|t?c|fi|ya|pw|xon|elvi)?sh|nu|busybox)[-.\d]*(\.exe)?")
_TAKES_A_VALUE = ("-o", "+o", "-O", "+O", "--rcfile", "--init-file", "-C", "--init-command")


class Occupant(NamedTuple):
    """With neither a runtime nor a prompt, nothing is ever typed."""

    reading: Reading
    runtime: Runtime | None = None


def look(view: View, prompt: str | None) -> Occupant:
    """Read a pane. `prompt` is the approved expression of a `wake: type` node, and None for any other."""
    screen = view.screen
    if screen.dead:
        return Occupant(Reading("gone"))
    if runtime := known.recognise(screen.command, screen.pid):
        return Occupant(known.read(runtime, screen), runtime)
    if SHELLS.fullmatch(screen.command) and takes_commands(known.foreground(screen.pid)):
        return Occupant(Reading("gone"))
    if prompt is None:
        return Occupant(Reading("not-ready"))
    return Occupant(read_plain(view, prompt or USUAL_PROMPT))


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


def read_plain(view: View, prompt: str) -> Reading:
    """The cursor's row is the prompt alone, the prompt and a draft, or the program's own output."""
    screen = view.screen
    y = screen.cursor_y
    line = screen.row(y)
    while (draft := _after(prompt, line)) is None:
        y -= 1
        if not line or len(screen.row(y)) < view.width - 1:  # only a full row wraps into the next
            return Reading("busy", working=True)
        line = screen.row(y).ljust(view.width) + line
    return Reading("draft", draft) if draft else Reading("ready")


def _after(prompt: str, line: str) -> str | None:
    """What follows the prompt. It ends at the first space that it can, so that `> a >` is a draft."""
    line += " "  # a capture has no trailing spaces
    gaps = [end for gap in re.finditer(r"\s", line) for end in (gap.end(), gap.start())]
    unspaced = range(len(line) - 1, -1, -1)  # for a prompt that ends in no space
    for end in (*gaps, *unspaced):
        if any(match.end() >= len(line[:end].rstrip()) for match in re.finditer(prompt, line[:end])):
            return line[end:].strip()
    return None
