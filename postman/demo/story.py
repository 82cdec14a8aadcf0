"""The demo: a scratch team, and what the person does with it and is shown."""

import json
import os
import shlex
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

from postman import background
from postman.demo.agent import ANSWERS, POSTMAN
from postman.errors import MachineFault
from postman.text import one_line
from postman.tmux.options import NAME
from postman.tmux.server import Command, Server

TIMEOUT = 120.0
TASK = "Make greet() reject empty names."
EDGES = """## `edges`

```mermaid
graph LR
    messenger:::entry --- orchestrator --- worker --- reviewer
    orchestrator --- reviewer
```
"""


class ScratchTeam:
    """A project with a tmux server and a state folder of its own."""

    def __init__(self, folder: Path, pause: float) -> None:
        self.pause = pause  # before each of an agent's commands, so that a person can follow
        self.project = folder / "demo"
        sockets = folder / f"tmux-{os.getuid()}"
        self.server = Server(str(sockets / "default"))
        self.env = {
            name: value for name, value in os.environ.items() if not name.startswith(("TMUX", "POSTMAN_"))
        }
        self.env |= {"TMUX_TMPDIR": str(folder), "XDG_STATE_HOME": str(folder / "state")}
        sockets.mkdir(0o700)
        self.project.mkdir()

    def postman(self, *words: str) -> str:
        command = [*POSTMAN, *words, "--as", "human"]
        done = subprocess.run(
            command,
            cwd=self.project,
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=False,
        )
        if done.returncode:
            cause = one_line(done.stderr.decode(errors="replace"))
            raise MachineFault("demo_failed", f"the demo's `postman {words[0]}` failed: {cause}")
        return done.stdout.decode().rstrip("\n")

    def json(self, *words: str) -> Any:
        return json.loads(self.postman(*words, "--json"))

    def wait_for(self, verb: str, condition: Callable[[Any], bool]) -> None:
        """Run `status` or `report` until its JSON meets the condition."""
        deadline = time.monotonic() + TIMEOUT
        while not condition(shown := self.json(verb)):
            if time.monotonic() > deadline:
                why = "; ".join(problem["message"] for problem in shown["problems"])
                raise MachineFault("demo_failed", f"the demo's team got stuck: {why or 'no cause is shown'}")
            time.sleep(0.25)


@contextmanager
def scratch_team(pause: float) -> Iterator[tuple[ScratchTeam, list[str]]]:
    """Start the team, and yield it, idle, with its panes' ids. It leaves nothing behind."""
    roomy = len(bytes(Path(tempfile.gettempdir()).resolve())) <= 56  # a Mac's socket path holds 103 bytes
    with tempfile.TemporaryDirectory(prefix="postman-demo-", dir=None if roomy else "/tmp") as folder:
        team = ScratchTeam(Path(folder).resolve(), pause)
        (team.project / "postman.md").write_text(_chart(pause), encoding="utf-8")
        # Without the person's tmux.conf, whose plugins and key bindings know nothing of this server.
        team.server.run(["-f", os.devnull, "start-server"], ["set-option", "-s", "exit-empty", "off"])
        try:
            team.postman("trust", "--yes")
            yield team, [pane["pane"] for pane in team.json("up", "--detach")["panes"]]
        finally:
            with suppress(MachineFault):
                team.postman("stop")
            with suppress(MachineFault):
                team.server.run(["kill-server"])


def _chart(pause: float) -> str:
    def section(role: str) -> str:
        words = [*POSTMAN[:-1], "postman.demo.agent", str(pause), *["limited"] * (role == "reviewer")]
        profile = f"command: {json.dumps(shlex.join(words))}\nwake: type"
        return f"\n## `{role}`\n\nFollow the script.\n\n### `profile`\n\n```yaml\n{profile}\n```\n"

    return EDGES + "".join(map(section, ANSWERS))


def play(team: ScratchTeam, say: Callable[[str], object], show: Callable[[str], object]) -> str:
    """Run the job, and return its id."""
    say("You ask the messenger for a change, and each agent hands a part of it on.")
    show(f'$ postman send --reply-required -m "{TASK}"')
    request = str(team.json("send", "--reply-required", "-m", TASK)["sent"][0]["id"])
    team.wait_for("status", lambda status: any(node["state"] == "limited" for node in status["nodes"]))
    say("The reviewer has hit a usage limit. What is open, and what holds it up?")
    show(f"$ postman status\n{team.postman('status')}")
    say("The chart refused one send on the way, and its text was kept.")
    show(f"$ postman dead list\n{team.postman('dead', 'list')}")
    time.sleep(3 * team.pause)
    # The report names no loss of under a second, and its JSON rounds.
    team.wait_for("report", lambda report: any(each["seconds"]["limited"] > 1 for each in report["agents"]))
    say("postman would try again when the limit ends. You have it try now.")
    show("$ postman resume reviewer")
    team.postman("resume", "reviewer")
    team.wait_for("status", lambda status: status["open_count"] == 0)
    return request


def play_on_screen(team: ScratchTeam, panes: list[str], show: Callable[[str], object]) -> str:
    """Run `play` with all four panes in one window, and the narration in tmux's status line."""

    def say(line: str) -> None:
        show(line)
        with suppress(MachineFault):
            team.server.run(["set-option", "-g", "status-format[0]", f" {line}"])

    def narrate() -> str:
        try:
            return play(team, say, show)
        finally:
            team.server.run(
                ["set-option", "-g", "status-format[0]", " That is all. Press q to read the report."]
            )

    team.server.run(
        *_one_window(panes), ["bind-key", "-n", "q", "detach"], ["bind-key", "-n", "C-c", "detach"]
    )
    story = background.start("story", narrate)
    try:
        subprocess.run(["tmux", "-u", "-S", team.server.socket, "attach"], env=team.env, check=False)
        if not story.done():
            print("The team is finishing its work...", flush=True)
        return story.result()
    finally:
        wait([story])  # even after Ctrl-C, as the caller removes the office next


def _one_window(panes: list[str]) -> list[Command]:
    commands: list[Command] = []
    for before, pane in pairwise(panes):
        commands += [["join-pane", "-d", "-s", pane, "-t", before], ["select-layout", "-t", before, "tiled"]]
    border = [["pane-border-status", "top"], ["pane-border-format", f" #{{{NAME}}} "]]
    commands += [["set-option", "-w", "-t", panes[0], *option] for option in border]
    # The person only watches: a stray key would be a draft, and postman would rightly wait for it.
    return [*commands, ["bind-key", "-n", "Any", "display-message", "This is only to watch; q leaves."]]
