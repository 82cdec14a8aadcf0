"""The Python API against a bare synced commit, and how soon a blocked reader has its mail."""

import os
import sqlite3
import statistics
import time
from contextlib import closing

from benchmarks.commands import BODY


def run(bench):
    project = bench.project()
    office = project.office("orchestrator")
    sends, commits = [], []
    with closing(sqlite3.connect(project.path / "bare.db", isolation_level=None)) as bare:
        bare.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE mail (body)")
        for _ in range(bench.count(30, 1)):  # in turns of 100, so that neither pays for the other's writes
            sends += [_timed(office.send, "reviewer", BODY) for _ in range(100)]
            commits += [_timed(bare.execute, "INSERT INTO mail VALUES (?)", [BODY]) for _ in range(100)]
    send, commit = statistics.median(sends), statistics.median(commits)
    bench.figure(f"Office.send {send:.2f} ms, to a bare commit {commit:.2f} ms", send / commit, "x", 5)
    delays = [_blocked_pop(project) for _ in range(bench.count(20, 2))]
    bench.figure("blocked pop --wait has printed, after the send exits", statistics.median(delays), "ms", 50)
    size = bench.count(100_000, 200)
    for kind in ("held", "queued"):
        backlogs = [_backlog(bench.project(f"{kind}{count}"), kind, count) for count in (100, size)]
        os.sync()
        turns = [[_pop_a_note(*each) for each in backlogs] for _ in range(100)]
        few, many = map(statistics.median, zip(*turns, strict=True))
        bench.figure(f"Office.pop behind {size:,} {kind} requests, to behind 100", many / few, "x", 1.5)


def _backlog(project, kind, count):
    """Return a sender and a reader, with that many requests between them which the reader may not take."""
    project.draw(worker="max_tasks: 1" if kind == "queued" else "count: 1")
    lead, worker = project.office("orchestrator"), project.office("worker")
    first = lead.send("worker", "first", reply_required=True).ids
    worker.pop()
    for start in range(0, count, 1000):
        with lead.store.transaction():
            for _ in range(min(1000, count - start)):
                lead.send("worker", "task", reply_required=True, after=first if kind == "held" else ())
    return lead, worker


def _pop_a_note(lead, worker):
    lead.send("worker", "note")
    taken = _timed(worker.pop)
    assert worker.pop() is None
    return taken


def _timed(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return (time.perf_counter() - start) * 1000


def _blocked_pop(project):
    reader = project.spawn("pop", "--as", "worker", "--wait", "1m", "--json")
    time.sleep(0.6)  # the measure is of a reader that is already blocked
    project.run("send", "--as", "orchestrator", "--to", "worker", "-m", BODY)
    delay = _timed(reader.stdout.readline)
    assert reader.wait() == 0
    return delay
