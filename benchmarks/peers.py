"""hcom, the quickest peer on PyPI, beside postman in the same run.

The measuring happens in a network namespace with no way out, an empty environment and a scratch home.
"""

import json
import os
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.commands import BODY, COMMANDS, timed
from tests.project import POSTMAN

HCOM = os.path.join(os.path.dirname(sys.executable), "hcom")
ROOT = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
SENDERS = 8
PAIRS = {
    "send": (COMMANDS["send"], ["send", "--name", "alfa", "@beta", "--quiet", "--", BODY]),
    "pop": (COMMANDS["pop"], ["listen", "1", "--name", "beta", "--json"]),
    "status": (COMMANDS["status --json"], ["list", "--json"]),
}
API_SENDER = """
import sys, postman
with postman.Office.open(as_node="orchestrator") as office:
    for _ in range(int(sys.argv[1])):
        office.send("worker", sys.argv[2])
"""


def run(bench):
    project = bench.project()
    environment = {"HOME": os.environ["HOME"], "PATH": os.defpath, "PYTHONPATH": ROOT}
    inside = ["unshare", "--map-root-user", "--net", sys.executable, "-m", __name__, str(bench.count(60, 3))]
    figures = json.loads(subprocess.check_output(inside, env=environment, cwd=project.path))
    for name, (value, unit) in figures.items():
        bench.figure(name, value, unit)
    ratio = figures["eight senders, Python API"][0] / figures["eight senders, hcom"][0]
    bench.figure("eight senders, Python API to hcom", ratio, "x", at_least=5)


def measure(rounds):
    del os.environ["PYTHONPATH"]  # the commands run as installed
    for name in ("alfa", "beta"):
        timed([HCOM, "start", "--as", name])
    times = {}
    for _ in range(rounds):
        for name, (ours, theirs) in PAIRS.items():
            times.setdefault(f"{name}, postman", []).append(timed([POSTMAN, *ours]))
            times.setdefault(f"{name}, hcom", []).append(timed([HCOM, *theirs]))
    figures = {name: (statistics.median(values), "ms") for name, values in times.items()}
    ours, theirs = PAIRS["send"]
    for name, command, runs, each in [
        ("hcom", [HCOM, *theirs], rounds, 1),
        ("postman send", [POSTMAN, *ours], rounds, 1),
        ("Python API", [sys.executable, "-c", API_SENDER, str(rounds * 20), BODY], 1, rounds * 20),
    ]:
        start = time.perf_counter()
        with ThreadPoolExecutor(SENDERS) as pool:
            list(pool.map(timed, [command] * runs * SENDERS))
        figures[f"eight senders, {name}"] = (SENDERS * runs * each / (time.perf_counter() - start), "/s")
    return figures


if __name__ == "__main__":
    print(json.dumps(measure(int(sys.argv[1]))))
