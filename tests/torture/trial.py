"""Real `send` and `pop` processes and a daemon, killed at random, and the promises to hold them to."""

import json
import random
import subprocess
import sys
import time
from collections import Counter, defaultdict
from contextlib import suppress
from itertools import count

from postman.store import locks
from tests.project import POSTMAN
from tests.waiting import until

ROLES = ["send", "send", "send", "pop", "pop", "reply"]


class Trial:
    def __init__(self, project, seed=1, sabotage=None):
        """`sabotage` is Python that runs in each process before the command, to break a promise."""
        self.project = project
        self.random = random.Random(seed)
        code = f"{sabotage}\nfrom postman.cli import main\nmain()"
        self.command = [sys.executable, "-c", code] if sabotage else [POSTMAN]
        self.numbers = count()
        self.accepted = set()  # bodies whose `send` exited 0, or that were left in the drop folder
        self.printed = defaultdict(list)  # body -> whether each print of it was marked a repeat
        self.confirmed = defaultdict(int)  # body -> how many pops printed it and exited 0
        self.to_answer = []
        self.answered = set()  # requests whose `reply` exited 0
        self.kills = Counter()
        self.backlogs = []  # after each run, the ids that a lone reader got
        self.store = project.office().store
        self.post = project.home / "post"
        self.post.mkdir(exist_ok=True)

    def run(self, kills):
        """The pause between kills adapts, so that on any machine some processes die and others finish."""
        running = [self.start(role) for role in [*ROLES, "daemon"]]
        pause = 0.1
        try:
            while self.kills.total() < kills:
                time.sleep(self.random.uniform(0, pause))
                # The daemon is slow to start, and a kill during its imports proves nothing.
                at_work = locks.daemon_pid(self.store.folder) == running[-1][2].pid
                victim = self.random.choices(running, [1] * len(ROLES) + [0.5 * at_work])[0][2]
                if self.random.random() < 0.1:
                    self.drop()
                victim.kill()
                victim.wait()
                for index, (role, subject, process) in enumerate(running):
                    if process.poll() is not None:
                        pause = min(2, pause * (1.1 if process.returncode else 0.9))
                        running[index] = self.start(role)
                        self.finish(role, subject, process)
        finally:
            for _, _, process in running:
                process.kill()
        for each in running:
            self.finish(*each)
        self.drain()

    def drop(self):
        body = f"file {next(self.numbers)}"
        head = "---\nfrom: orchestrator\nto: worker\nreply_required: true\n---\n"
        (self.post / "next.tmp").write_text(head + body)
        (self.post / "next.tmp").rename(self.post / f"{body}.md")
        self.accepted.add(body)

    def drain(self):
        *_, daemon = self.start("daemon")
        try:
            until(lambda: not any(self.post.iterdir()), "the daemon to take the drop files", timeout=120)
        finally:
            daemon.kill()
            daemon.communicate()
        self.backlogs.append([])
        while id := self.finish(*self.start("pop")):
            self.backlogs[-1].append(id)

    def start(self, role):
        subject = f"message {next(self.numbers)}"
        if role == "reply":
            subject = self.to_answer.pop() if self.to_answer else None
        arguments = {
            "send": ["send", "--as", "orchestrator", "--to", "worker", "--reply-required", "-m", subject],
            "pop": ["pop", "--as", "worker", "--json"],
            "reply": ["reply", subject, "--as", "worker", "-m", "done"] if subject else ["status", "--json"],
            "daemon": ["start", "--foreground"],
        }[role]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return role, subject, subprocess.Popen([*self.command, *arguments], text=True, **pipes)

    def finish(self, role, subject, process):
        """Returns the letter's id, if it printed one."""
        out, err = process.communicate()
        assert process.returncode in (0, -9), f"{role} failed by itself: {err}"
        self.kills[role] += process.returncode == -9
        letter = {}
        with suppress(ValueError):
            letter = json.loads(out) if role == "pop" else {}
        if "body" in letter:
            self.printed[letter["body"]].append(letter["redelivered"])
            self.confirmed[letter["body"]] += process.returncode == 0
            self.to_answer.append(letter["id"])
        if process.returncode == 0 and role in ("send", "reply") and subject:
            (self.accepted if role == "send" else self.answered).add(subject)
        return letter.get("id")

    def broken_promises(self):
        store = self.project.office().store
        place = dict(store.rows("SELECT id, seq FROM messages"))
        closed = {id for (id,) in store.rows("SELECT id FROM slots WHERE state = 'answered'")}
        answers = {id for (id,) in store.rows("SELECT in_reply_to FROM messages WHERE kind = 'answer'")}
        counted = store.row("SELECT total(unread), total(owes) FROM tallies")
        actual = store.row(
            "SELECT (SELECT count(*) FROM messages WHERE state IN ('unread', 'claimed')),"
            " (SELECT count(*) FROM slots WHERE state = 'open')"
        )
        promises = {
            "accepted mail is read": self.accepted <= self.printed.keys(),
            "a repeat is marked": all(marks.count(False) <= 1 for marks in self.printed.values()),
            "one reader": all(times <= 1 for times in self.confirmed.values()),
            "oldest first": all(ids == sorted(ids, key=place.get) for ids in self.backlogs),
            "a slot closes with its answer": closed == answers >= self.answered,
            "the counts are true": counted == actual,
            "the store is whole": store.value("PRAGMA integrity_check") == "ok",
        }
        return {name for name, kept in promises.items() if not kept}
