"""What the person in the demo does, and what they are shown."""

import subprocess
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import pairwise

from postman.demo.stage import Stage
from postman.errors import MachineFault
from postman.panes.marks import NAME
from postman.panes.server import Command

TASK = "Make greet() reject empty names."


def play(stage: Stage, say: Callable[[str], object], show: Callable[[str], object]) -> str:
    """Run the round trip, and return its thread's id."""
    stage.postman("pause", "reviewer")
    say("You ask the messenger for a change. The reviewer is paused for a moment.")
    show(f'$ postman send --reply-required -m "{TASK}"')
    request = str(stage.json("send", "--reply-required", "-m", TASK)["sent"][0]["id"])
    stage.await_status(lambda status: status["open_count"] == 4)
    say("The request has travelled down the chart. What is still open?")
    show(f"$ postman status\n{stage.postman('status')}")
    say("The chart refused one send on the way, and its text was kept.")
    show(f"$ postman dead list\n{stage.postman('dead', 'list')}")
    say("The reviewer goes on, and the answers travel back.")
    show("$ postman resume reviewer")
    stage.postman("resume", "reviewer")
    stage.await_status(lambda status: status["open_count"] == 0)
    return request


def play_on_screen(stage: Stage, panes: list[str], show: Callable[[str], object]) -> str:
    """The same, with all four panes in one window, and the narration in tmux's status line."""

    def say(line: str) -> None:
        show(line)
        with suppress(MachineFault):
            stage.server.run(["set-option", "-g", "status-format[0]", f" {line}"])

    def narrate() -> str:
        try:
            return play(stage, say, show)
        finally:
            stage.server.run(
                ["set-option", "-g", "status-format[0]", " That is all. Press q to read the thread."]
            )

    stage.server.run(
        *_one_window(panes), ["bind-key", "-n", "q", "detach"], ["bind-key", "-n", "C-c", "detach"]
    )
    with ThreadPoolExecutor(1) as narrator:
        story = narrator.submit(narrate)
        subprocess.run(["tmux", "-u", "-S", stage.server.socket, "attach"], env=stage.env, check=False)
        if not story.done():
            print("The team is finishing its work...", flush=True)
        return story.result()


def _one_window(panes: list[str]) -> list[Command]:
    commands: list[Command] = []
    for before, pane in pairwise(panes):
        commands += [["join-pane", "-d", "-s", pane, "-t", before], ["select-layout", "-t", before, "tiled"]]
    border = [["pane-border-status", "top"], ["pane-border-format", f" #{{{NAME}}} "]]
    commands += [["set-option", "-w", "-t", panes[0], *option] for option in border]
    # The person only watches: a stray key would be a draft, and postman would rightly wait for it.
    return [*commands, ["bind-key", "-n", "Any", "display-message", "This is only to watch; q leaves."]]
