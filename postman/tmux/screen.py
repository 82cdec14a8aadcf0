"""Capture what panes show, and tell who is in each: an agent CLI, a plain prompt, a shell, or unknown."""

from __future__ import annotations

import os
import re
import secrets
import termios
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate
from typing import BinaryIO, NamedTuple

from postman.chart.model import Patterns
from postman.errors import MachineFault
from postman.runtimes import registry
from postman.runtimes.base import Reading, Runtime, Screen, at_composer, squeezed
from postman.text import columns
from postman.tmux.processes import SHELLS, Program, foreground_job, programs_within, takes_commands
from postman.tmux.server import Command, Server

# If none of these has changed, the pane is as it was seen, for all that tmux can tell in an instant.
PANE_STATE = (
    "#{pane_pid} #{pane_dead} #{pane_in_mode} #{pane_input_off} #{cursor_x} #{cursor_y} #{cursor_flag}"
)
BATCH = 30  # a tmux call holds 16 KiB of commands
LONGEST_LINE = 500  # of which only the start matters: a prompt, and whether anything follows it
REDRAW_TIME = 1.0  # seconds in which a program is to notice that its size has changed
SEARCH_TIME = 0.25  # seconds of the processor's, for one of a profile's patterns on one screen


class View(NamedTuple):
    screen: Screen
    width: int
    held: bool  # a person has it in copy mode or a chooser, or has turned its input off
    tty: str
    state: str
    line: str = ""  # the cursor's row, joined with those that the terminal has wrapped into it or from it
    unwrapped: str = ""  # the whole screen, with all its rows joined likewise


def capture(server: Server, panes: Sequence[str]) -> dict[str, View]:
    """Return a view of each pane that still exists."""
    views: dict[str, View] = {}
    for start in range(0, len(panes), BATCH):
        batch = panes[start : start + BATCH]
        try:
            views |= _capture(server, batch)
        except MachineFault as fault:
            if "can't find pane" not in fault.message:
                raise
            for pane in batch if len(batch) > 1 else ():  # one closed pane fails the whole call
                views |= capture(server, [pane])
    return views


def _capture(server: Server, panes: Sequence[str]) -> dict[str, View]:
    mark = secrets.token_hex(8)  # so that no screen can pose as the next pane's
    heading = f"{mark}#{{pane_id}}\t{PANE_STATE}\t#{{pane_width}}\t#{{pane_tty}}\t#{{pane_current_command}}"
    commands: list[Command] = []
    for pane in panes:
        # display-message answers for the focused pane when its target is gone; capture-pane fails.
        commands += [["display-message", "-p", "-t", pane, heading], ["capture-pane", "-e", "-p", "-t", pane]]
        commands += [["display-message", "-p", "-t", pane, mark], ["capture-pane", "-J", "-p", "-t", pane]]
    parts = "\n".join(server.run(*commands)).split(mark)
    return dict(map(_view, parts[1::2], parts[2::2]))


def _view(part: str, joined: str) -> tuple[str, View]:
    heading, _, rows = part.partition("\n")
    pane, state, width, tty, command = heading.split("\t", 4)
    pid, dead, modes, input_off, x, y, shown = (int(number or 0) for number in state.split(" "))
    screen = Screen(rows.rstrip("\n"), command, x, y, bool(shown), bool(dead), pid, int(width))
    return pane, View(screen, int(width), bool(modes or input_off), tty, state, _line(screen, joined), joined)


def _line(screen: Screen, joined: str) -> str:
    """Return the cursor's unwrapped line. The captures differ only in spaces, so letters are counted."""
    above = len("".join("".join(screen.rows[: screen.cursor_y]).split()))
    for line in joined.split("\n") if screen.row(screen.cursor_y).strip() else ():
        if (above := above - len("".join(line.split()))) < 0:
            return line.rstrip(" ")[:LONGEST_LINE]
    return ""


def _lines(view: View) -> tuple[list[str], int]:
    """Return the screen as unwrapped lines, and the index of the cursor's."""
    screen = view.screen
    lines = [line.rstrip(" ") for line in view.unwrapped.removeprefix("\n").split("\n")]
    # As in `_line`, letters are counted. Blank rows have none, so those above the cursor are counted apart.
    filled = next((y for y in range(screen.cursor_y, -1, -1) if screen.row(y).strip()), -1)
    letters = len(squeezed(*screen.rows[: filled + 1]))
    totals = accumulate((len(squeezed(line)) for line in lines), initial=0)
    index = sum(total < letters for total in totals) - 1 + screen.cursor_y - filled
    lines += [""] * (index + 1 - len(lines))
    while len(lines) > index + 1 and not lines[-1]:
        lines.pop()
    return lines, index


USUAL_PROMPT = r"^([\w.#@:()\[\]-]+ ?)?[>❯›»]+ ?$"
BUSY = Reading("busy", working=True)
# A line that belongs to the one above it: blank, a rule or a box's edge, indented, or a numbered choice.
_CONTINUATION = re.compile(r"[-=_\u2500-\u259f]*(\s|$)|\W*\d+[.)\]]")


class Occupant(NamedTuple):
    """Who is in a pane. With neither a runtime nor a prompt, nothing is ever typed."""

    reading: Reading
    runtime: Runtime | None = None


def look(view: View, patterns: Patterns | None) -> Occupant:
    """Read a pane. `patterns` are the approved ones of a `wake: type` node, and None for any other."""
    screen = view.screen
    if screen.dead:
        return Occupant(Reading("gone"))
    job, shows_shell = foreground_job(screen.pid), SHELLS.fullmatch(screen.command)
    # tmux's name may be that of a wrapped file, cut to 15 letters. A shell's means that the capture is older.
    if runtime := _runtime(job, screen, screen.command) or (None if shows_shell else _runtime(job, screen)):
        return Occupant(runtime.read(screen), runtime)
    if job.is_shell_prompt or (shows_shell and takes_commands(job.argv)):
        return Occupant(Reading("gone"))
    if occupant := _behind_launcher(job, screen, has_prompt=patterns is not None):
        return occupant
    if patterns is None:
        return Occupant(Reading("not-ready"))
    reading = read_plain(view, patterns)
    # Behind ssh or docker no process can be seen, and a CLI at work shows the same empty prompt.
    if reading.state != "dialog" and any(each.read(screen).working for each in registry.RUNTIMES.values()):
        return Occupant(BUSY._replace(why="it looks like a known agent CLI at work"))
    return Occupant(reading)


def is_suspended(view: View, occupant: Occupant) -> bool:
    """Whether an agent CLI has handed its terminal back, as at Ctrl+Z. One that is starting looks the same.

    Its process tells nothing: tmux does not let a pane's own program stay stopped.
    """
    if not occupant.runtime:
        return False
    try:
        with _opened(view.tty) as terminal:
            line_mode = termios.tcgetattr(terminal)[3] & termios.ICANON
    except (OSError, termios.error):
        return False
    return bool(line_mode) and not _awaits_editor(foreground_job(view.screen.pid))


def _awaits_editor(job: Program) -> bool:
    """Whether a CLI has handed a draft to an editor. One with a window of its own leaves line mode on."""
    given = (
        each.argv[-1] for each in programs_within(job, lambda _: False) if each.argv and not _runtime(each)
    )
    return any(word.endswith((".md", ".txt")) and os.path.isabs(word) for word in given)


def redraw(server: Server, pane: str) -> None:
    """Have a pane's program draw its whole screen again, by taking a column from it for a moment.

    A CLI draws only what has changed, so another program's output on its terminal stays there. It ignores a
    SIGWINCH that brings no new size.
    """
    with suppress(KeyError, OSError, termios.error), _opened(capture(server, [pane])[pane].tty) as terminal:
        rows, width = termios.tcgetwinsize(terminal)
        termios.tcsetwinsize(terminal, narrower := (rows, max(1, width - 1)))
        time.sleep(REDRAW_TIME)
        if termios.tcgetwinsize(terminal) == narrower:  # or tmux has resized it meanwhile
            termios.tcsetwinsize(terminal, (rows, width))


def _opened(tty: str) -> BinaryIO:
    return open(os.open(tty, os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK), "rb", 0)


def _behind_launcher(job: Program, screen: Screen, has_prompt: bool) -> Occupant | None:
    """Return the CLI or shell that the job has started. What those run in turn is only their command."""
    unread = None
    for program in programs_within(job, stop=lambda each: each.is_shell_prompt or _runtime(each, screen)):
        # A program with a prompt of its own may keep a shell for its tools.
        if program.is_shell_prompt and (program.wrapped or not has_prompt):
            return Occupant(Reading("gone"))
        if not (runtime := _runtime(program, screen)):
            continue
        if (reading := runtime.read(screen)).state != "not-ready":
            return Occupant(reading, runtime)
        if not has_prompt:
            unread = unread or Occupant(reading, runtime)
        elif program.wrapped:  # a script with a prompt of its own is putting a question to the CLI
            unread = Occupant(BUSY._replace(why=f"its script is running {runtime.name}"))
    return unread


def _runtime(program: Program, screen: Screen | None = None, name: str = "") -> Runtime | None:
    runtime = registry.recognise(name or program.name, program.argv)
    return runtime if runtime and registry.is_genuine(runtime, program.pid, program.argv, screen) else None


def read_plain(view: View, patterns: Patterns) -> Reading:
    """Read a program's screen by its profile: `dialog` first, then `prompt`, which `busy` overrules."""
    key = "dialog"
    try:
        if (dialog := _find(view, patterns.dialog)) is not None:
            return Reading("dialog", why=f"`dialog` matches {dialog!r}")
        key = "prompt"
        reading = _read_prompt(view, patterns.prompt or USUAL_PROMPT)
        key = "busy"
        busy = _find(view, patterns.busy)
    except TimeoutError:
        return Reading("not-ready", why=f"its `{key}` takes too long to match; simplify it")
    if busy is not None:
        return at_composer(reading.composer or None, working=True)._replace(why=f"`busy` matches {busy!r}")
    prompt = "`prompt`" if patterns.prompt else "the usual prompt"
    verdict = "does not match" if reading.working else "matches"
    return reading._replace(why=reading.why or f"{prompt} {verdict} the cursor's line")


def _find(view: View, pattern: str) -> str | None:
    """Return the text of a match that ends in the newest output or below it. Older text holds no state."""
    if not pattern:
        return None
    lines, cursor = _lines(view)
    newest = next((y for y in range(cursor - 1, -1, -1) if not _CONTINUATION.match(lines[y])), 0)
    start = sum(len(line) + 1 for line in lines[:newest])
    return next((text for text, end in _matches(pattern, "\n".join(lines)) if end > start), None)


def _matches(pattern: str, text: str) -> list[tuple[str, int]]:
    """Return the text and the end of every match, overlapping ones too. Raises TimeoutError.

    `re` has no time limit and holds up every thread, so a pattern such as `(.*)*x` would stop the daemon.
    """
    import regex  # late, as only a `wake: type` node needs it

    found = regex.finditer(pattern, text, regex.MULTILINE, overlapped=True, timeout=SEARCH_TIME)
    return [(match[0], match.end()) for match in found]


def _read_prompt(view: View, prompt: str) -> Reading:
    """Read the cursor's row as the prompt alone, the prompt and a draft, or the program's own output."""
    if draft := _after(prompt, view.line):  # first, as the last row of a long draft may look like a prompt
        return at_composer(draft)
    screen = view.screen
    y = screen.cursor_y
    line = screen.row(y)
    if columns(line) + 1 < view.width - 1 <= screen.cursor_x:  # output that is padded to the edge, as by rich
        return BUSY._replace(why="the cursor is at the right edge, far from any prompt")
    while (draft := _after(prompt, line)) is None:  # a program may also wrap its rows by itself
        y -= 1
        if not line or columns(screen.row(y)) < view.width - 1:
            return BUSY
        line = screen.row(y).ljust(view.width) + line
    return at_composer(draft or None)


def _after(prompt: str, line: str) -> str | None:
    """Return what follows the prompt, which ends at the first space that it can: `> a >` is a draft."""
    line += " "  # a capture has no trailing spaces
    gaps = [end for gap in re.finditer(r"\s", line) for end in (gap.end(), gap.start())]
    unspaced = range(len(line) - 1, -1, -1)  # for a prompt that ends in no space
    for end in (*gaps, *unspaced):
        if any(stop >= len(line[:end].rstrip()) for _, stop in _matches(prompt, line[:end])):
            return line[end:].strip()
    return None
