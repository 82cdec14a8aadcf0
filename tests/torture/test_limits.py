"""Each limit is refused by name, by a process that is capped in memory and processor time."""

import os
import resource
import subprocess

import pytest

from tests.project import POSTMAN, chart

SEND = ["send", "--as", "orchestrator", "--to", "worker"]
BOMB = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "\n".join(
    f"a{level}: &a{level} [{', '.join([f'*a{level - 1}'] * 9)}]" for level in range(1, 12)
)
CROWD = " & ".join(f"n{number}" for number in range(1500))
CHARTS = {
    "2,000 nodes": chart("\n".join(f"n{number}" for number in range(100_000))),
    "100,000 routes": chart(f"{CROWD} --- {CROWD}"),
    "32": chart("".join(f"subgraph s{number}\n" for number in range(50_000)) + "a\n" + "end\n" * 50_000),
    "alias": chart(settings=BOMB),
}


def capped():
    resource.setrlimit(resource.RLIMIT_AS, (256 * 2**20,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (5, 5))


def huge(path):
    path.touch()
    os.truncate(path, 8 * 2**30)
    return path


def test_an_endless_body_is_refused(project):
    with open("/dev/zero") as endless:
        done = subprocess.run(
            [POSTMAN, *SEND], stdin=endless, capture_output=True, text=True, preexec_fn=capped
        )
    assert done.returncode == 2 and "8 MiB" in done.stderr


@pytest.mark.parametrize(("flags", "limit"), [(["--file"], "8 MiB"), (["-m", "x", "--attach"], "64 MiB")])
def test_a_huge_file_is_refused(project, flags, limit):
    assert limit in project.run(*SEND, *flags, huge(project.path / "huge"), preexec_fn=capped, code=2).err


def test_what_is_just_within_the_limits_is_delivered(project):
    (project.path / "most").write_bytes(b"x" * 64 * 2**20)
    project.run(*SEND, "--attach", "most", stdin="x" * 8 * 2**20, preexec_fn=capped)
    assert len(project.run("pop", "--as", "worker", "--json", preexec_fn=capped).json["body"]) == 8 * 2**20


def test_a_huge_chart_is_refused(project):
    huge(project.chart)
    assert "2 MiB" in project.run("check", preexec_fn=capped, code=2).err


@pytest.mark.parametrize("limit", CHARTS)
def test_a_chart_past_a_limit_is_refused(project, limit):
    project.chart.write_text(CHARTS[limit])
    assert limit in project.run("check", preexec_fn=capped, code=2).err
