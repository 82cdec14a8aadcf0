"""Waking: from `send` to a submitted nudge, and what the daemon costs while nothing happens."""

import os
import select
import shlex
import statistics
import time

from benchmarks.bench import cpu_seconds, resident_mb
from tests.waiting import until


def run(bench):
    small = measure(bench, teams=1, panes=8)
    bench.figure("send starts -> nudge submitted, median", small["nudge"], "ms", at_most=300)
    bench.figure("idle daemon with its tmux calls, 8 panes", small["cpu"], "%", at_most=1)
    bench.figure("idle daemon's memory, 8 panes", small["memory"], "MB", at_most=60)
    teams = bench.count(10, 2)
    large = measure(bench, teams, panes=10)
    bench.figure(f"idle daemon with its tmux calls, {teams} teams of 10", large["cpu"], "%", at_most=2)
    bench.figure(
        f"nudge with {teams} teams, against one team", large["nudge"] / small["nudge"], "x", at_most=1.5
    )


def measure(bench, teams, panes):
    project, names = bench.project(f"teams-{teams}"), [f"agent{number}" for number in range(panes)]
    project.draw(f"{names[0]} --- {' & '.join(names[1:])}", **dict.fromkeys(names, "wake: type"))
    os.mkfifo(heard := project.path / "heard")
    agent = shlex.join(["exec", "sh", "-c", f'while printf "> "; read line; do echo > "{heard}"; done'])
    for number in range(teams):
        session = f"team-{number}-of-{teams}"
        for name in names:
            bench.tmux.pane(name, agent, session=session)
        project.run("start", "--session", session)

    def states():
        return [node["state"] for node in project.json("status", "--all")["nodes"]]

    until(lambda: states() == ["idle"] * (teams * panes), states)
    with open(os.open(heard, os.O_RDWR), "rb", buffering=0) as pipe:
        times = [nudge(project, pipe, names[1 + turn % (panes - 1)]) for turn in range(bench.count(21, 3))]
    figures = {"nudge": statistics.median(times), **idle(bench, project.json("status")["daemon"]["pid"])}
    project.run("stop")
    for number in range(teams):
        bench.tmux(
            "set-option", "-s", "exit-empty", "off", ";", "kill-session", "-t", f"=team-{number}-of-{teams}"
        )
    return figures


def nudge(project, pipe, name):
    started = time.perf_counter()
    project.run("send", "--as", "agent0", "--to", name, "-m", "hello")
    assert select.select([pipe], [], [], 30)[0], f"{name} was not woken"
    taken = time.perf_counter() - started
    pipe.read(100)
    project("pop", "--as", name)
    time.sleep(0.1)
    return taken * 1000


def idle(bench, daemon):
    """The tmux clients are the daemon's children, and the server's work is the daemon's doing too."""
    pids, span = (daemon, int(bench.tmux("display-message", "-p", "#{pid}"))), bench.count(20, 4)
    time.sleep(3)  # the last output is looked at once more
    before = sum(map(cpu_seconds, pids))
    time.sleep(span)
    return {"cpu": 100 * (sum(map(cpu_seconds, pids)) - before) / span, "memory": resident_mb(daemon)}
