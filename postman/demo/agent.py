"""A scripted agent at a plain prompt: `python -m postman.demo.agent [SECONDS]`, with `wake: type`.

It plays whichever of the four roles its mail is addressed to, and pauses SECONDS before each command.
"""

import json
import shlex
import subprocess
import sys
import time
from contextlib import suppress
from typing import Any

PASSES_ON = {
    "messenger": ("orchestrator", "Please handle this: {}"),
    "orchestrator": ("worker", "Reject empty names in greet(). Checklist: a test covers it."),
    "worker": ("reviewer", "Please review greet.py; I added the check and a test."),
}
ANSWERS = {
    "reviewer": "Approved: the check is right, and the test fails without it.",
    "worker": "DONE: greet() rejects empty names.\n"
    "Evidence: 4 tests pass, and the reviewer approved.\n"
    "Task artifact: greet.py\n"
    "Original checklist: a test covers it: PASS\n"
    "Remaining blockers: none",
    "orchestrator": "DONE: built, tested and reviewed.",
    "messenger": "Done: greet() now rejects empty names, with a test.",
}


class Agent:
    def __init__(self, pause: float) -> None:
        self.pause = pause
        self.owed: dict[str, str] = {}  # by the id of the request that it made in turn

    def read_mail(self) -> None:
        while (letter := self.postman("pop")).get("status") == "message":
            print(f"  from {letter['from']}: {letter['subject']}")
            self.act(letter, letter["to"].rpartition(":")[2].partition("#")[0])
            if not letter["remaining"]:
                break

    def act(self, letter: dict[str, Any], role: str) -> None:
        if letter["reply_required"] and role in PASSES_ON:
            if role == "worker":  # the chart draws no such route
                self.postman("send", "--to", "messenger", "-m", "Can I skip the review?")
            to, text = PASSES_ON[role]
            flags = ["--to", to, "--reply-required", "--thread", letter["id"]]
            for sent in self.postman("send", *flags, "-m", text.format(letter["subject"])).get("sent", ()):
                self.owed[sent["id"]] = letter["id"]
        elif letter["reply_required"]:
            self.postman("reply", letter["id"], "-m", ANSWERS.get(role, "Done."))
        elif letter["kind"] == "answer" and letter["in_reply_to"] in self.owed:
            self.postman("reply", self.owed.pop(letter["in_reply_to"]), "-m", ANSWERS[role])

    def postman(self, *words: str) -> dict[str, Any]:
        time.sleep(self.pause)
        print(f"$ postman {shlex.join(words)}", flush=True)
        command = [sys.executable, "-P", "-m", "postman", *words, "--json"]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, check=False)
        return dict(json.loads(done.stdout or "{}"))


if __name__ == "__main__":
    agent = Agent(float(sys.argv[1]) if sys.argv[1:] else 0.0)
    with suppress(EOFError, KeyboardInterrupt):
        while True:
            if "postman pop" in input("> "):
                agent.read_mail()
