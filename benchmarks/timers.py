"""The daemon's timers and `status` with a backlog of overdue requests."""

import time
from statistics import median

from postman.office import attention, escalation
from tests.timers.night import Night


def run(bench):
    costs = [_costs(bench, count) for count in (200, bench.count(100_000, 1000))]
    for name, small in costs[0].items():
        bench.figure(f"{name}, 200 overdue requests", small * 1000, "ms")
        bench.figure(f"{name}, 100,000 against 200", costs[1][name] / small, "x", at_most=1.5)


def _costs(bench, count):
    night = Night(bench.project(f"overdue-{count}"))
    night.set("idle", "orchestrator", "worker")
    _fill(night, count)
    night.after(0)
    while escalation.next_alarm(night.store) <= night.clock.now + 601:
        night.after(601)
    steps = {
        "timers' tick": lambda: night.after(1),
        "look for problems to notify": lambda: attention.concerns(night.office),
    }
    return {name: median(_seconds(step) for _ in range(50)) for name, step in steps.items()}


def _fill(night, count):
    """One real request, copied: sending them all would take minutes, and is measured elsewhere."""
    store = night.store
    night.ask("human", "worker", due=1)
    numbers = "WITH RECURSIVE n(i) AS (SELECT 2 UNION ALL SELECT i + 1 FROM n WHERE i < ?)"
    with store.transaction():
        for table in ("messages", "slots"):
            columns = [row[1] for row in store.rows(f"PRAGMA table_info({table})")]
            own = {"seq": "i", "id": "'m' || i", "thread": "'m' || i"}
            values = ", ".join(own.get(column, column) for column in columns)
            store.run(f"{numbers} INSERT INTO {table} SELECT {values} FROM n, {table} WHERE seq = 1", count)


def _seconds(step):
    start = time.process_time()
    step()
    return time.process_time() - start
