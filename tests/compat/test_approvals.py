import hashlib

import pytest

from tests.project import TEAM

RUN = ("execute-bash", "--label", "build", "--category", "test", "--reason", "why", "--command")
HASH = "sha256:" + hashlib.sha256(b"echo x >> ran; exit 7").hexdigest()


@pytest.fixture
def thread(old, project):
    """The worker has asked to run a command, and the messenger, who has no route to it, decides."""
    project.draw(f"{TEAM}\nclass messenger command_approver_node")
    assert "messenger was asked" in old("worker", *RUN, "echo x >> ran; exit 7", code=1).err
    params = old("messenger", "pop").json["frontmatter"]["params"]
    assert params["command_hash"] == HASH
    return params["thread_id"]


def state(old, thread):
    return old("", "inspect-command-approvals").json["threads"][thread]["status"]


@pytest.mark.parametrize(
    "how",
    [
        ("execute-bash", "--record-decision", "approved", "--reason", "fine"),
        ("send-heredoc", "--to", "worker", "--command-hash", HASH),
    ],
)
def test_one_approval_allows_one_run(old, project, thread, how):
    assert state(old, thread) == "pending"
    old("messenger", *how, "--thread-id", thread, stdin="APPROVED: fine")
    assert state(old, thread) == "approved"
    old("worker", *RUN, "echo y >> ran; exit 7", code=1)
    old("worker", *RUN, "echo x >> ran; exit 7", code=7)
    old("worker", *RUN, "echo x >> ran; exit 7", code=1)
    assert (project.path / "ran").read_text() == "x\n"


def test_an_approval_of_another_command_decides_nothing(old, thread):
    other = ("--thread-id", thread, "--command-hash", "sha256:" + "0" * 64)
    assert (
        HASH in old("messenger", "send-heredoc", "--to", "worker", *other, stdin="APPROVED: ok", code=1).err
    )
    assert state(old, thread) == "pending"


def test_only_the_approver_decides_and_a_refusal_is_passed_on(old, project, thread):
    old("worker", "execute-bash", "--thread-id", thread, "--record-decision", "approved", code=1)
    old("messenger", "send-heredoc", "--to", "worker", "--thread-id", thread, stdin="NOT APPROVED: too risky")
    assert state(old, thread) == "rejected"
    assert "too risky" in old("worker", *RUN, "echo x >> ran; exit 7", "--mode", "advisory", code=1).err
    assert not (project.path / "ran").exists()


def test_with_no_approver_a_blocking_command_waits_for_the_person(old):
    assert old("", "--as", "worker", *RUN[:-1], "echo", "free").out.endswith("free\n")
    assert "human was asked" in old("worker", *RUN, "echo held", "--mode", "blocking", code=1).err
