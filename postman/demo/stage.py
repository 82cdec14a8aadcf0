"""The demo's scratch project, with a tmux server and a state folder of its own. It leaves nothing behind."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from postman.demo.agent import ANSWERS
from postman.errors import MachineFault
from postman.panes.server import Server
from postman.text import one_line

PATIENCE = 120.0
EDGES = """## `edges`

```mermaid
graph LR
    messenger:::entry --- orchestrator --- worker --- reviewer
    orchestrator --- reviewer
```
"""


class Stage:
    def __init__(self, folder: Path) -> None:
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
        command = [sys.executable, "-P", "-m", "postman", *words, "--as", "human"]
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

    def await_status(self, condition: Callable[[Any], bool]) -> None:
        deadline = time.monotonic() + PATIENCE
        while not condition(status := self.json("status")):
            if time.monotonic() > deadline:
                why = "; ".join(problem["message"] for problem in status["problems"])
                raise MachineFault(
                    "demo_failed", f"the demo's team got stuck: {why or 'status shows no cause'}"
                )
            time.sleep(0.25)


@contextmanager
def staged(pause: float) -> Iterator[tuple[Stage, list[str]]]:
    """The team, up and idle, and its panes' ids."""
    roomy = len(tempfile.gettempdir()) < 60  # a socket's path holds about 100 bytes
    with tempfile.TemporaryDirectory(prefix="postman-demo-", dir=None if roomy else "/tmp") as folder:
        stage = Stage(Path(folder).resolve())
        (stage.project / "postman.md").write_text(_chart(pause), encoding="utf-8")
        # Without the person's tmux.conf, whose plugins and key bindings know nothing of this server.
        stage.server.run(["-f", os.devnull, "start-server"], ["set-option", "-s", "exit-empty", "off"])
        try:
            stage.postman("trust", "--yes")
            yield stage, [pane["pane"] for pane in stage.json("up", "--detach")["panes"]]
        finally:
            with suppress(MachineFault):
                stage.postman("stop")
            with suppress(MachineFault):
                stage.server.run(["kill-server"])


def _chart(pause: float) -> str:
    command = json.dumps(shlex.join([sys.executable, "-P", "-m", "postman.demo.agent", str(pause)]))
    profile = f"### `profile`\n\n```yaml\ncommand: {command}\nwake: type\n```\n"
    return EDGES + "".join(f"\n## `{role}`\n\nFollow the script.\n\n{profile}" for role in ANSWERS)
