"""At ten times the size, do time and memory grow at most tenfold?"""

import statistics
import subprocess

from tests.project import POSTMAN


def cost(project, *arguments):
    """Processor seconds and peak memory. GNU time measures them: a fork of this process is larger."""
    runs = []
    for _ in range(3):
        command = ["/usr/bin/time", "-f", "%U %S %M", POSTMAN, *arguments]
        done = subprocess.run(command, cwd=project.path, capture_output=True, text=True, check=True)
        user, system, memory = map(float, done.stderr.splitlines()[-1].split())
        runs.append((user + system, memory))
    return [statistics.median(values) for values in zip(*runs, strict=True)]


def run(bench):
    project = bench.project()

    def chart(nodes):
        edges = "\n".join(f"n{n} --- n{(n + step) % nodes}" for n in range(nodes) for step in (1, 2, 3))
        project.draw(edges, trusted=False, **{f"n{n}": "count: 1" for n in range(nodes)})
        return cost(project, "check")

    def send(flag, size):
        project.draw()
        (project.path / "file").write_text("line of a log\n" * (size // 14))
        body = ["-m", "see the file"] * (flag == "--attach")
        return cost(project, "send", "--as", "worker", "--to", "reviewer", *body, flag, "file")

    for name, small, large in [
        ("check, 200 to 2,000 nodes", chart(200), chart(2000)),
        ("send, body of 0.8 to 8 MB", send("--file", 800_000), send("--file", 8_000_000)),
        ("send, attachment of 6 to 60 MB", send("--attach", 6_000_000), send("--attach", 60_000_000)),
    ]:
        bench.figure(f"{name}: time", large[0] / small[0], "x", 10)
        bench.figure(f"{name}: memory", large[1] / small[1], "x", 10)
