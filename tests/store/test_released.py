"""A store of each released format must open whole, for ever. Add a file for a new format; change none."""

import gzip
from pathlib import Path

import pytest

from postman.store import database

RELEASED = Path(__file__).with_name("released")


@pytest.mark.parametrize("version", range(1, database.VERSION + 1))
def test_a_released_store_opens_whole_and_its_work_can_be_finished(project, version):
    project.home.mkdir()
    (project.home / "store.db").write_bytes(gzip.decompress((RELEASED / f"{version}.db.gz").read_bytes()))

    read, blocked, unread = project.json("inbox", "--as", "worker", "--all")["messages"]
    assert [(each["body"], each["state"], each["slot"]) for each in (read, blocked, unread)] == [
        ("Fix the parser", "read", "answered"),
        ("障害を直して", "read", "open"),
        ("Then the docs", "unread", None),
    ]
    [request] = project.json("status")["open"]
    assert (request["id"], request["stage"], request["overdue"]) == (blocked["id"], "blocked", True)
    assert [each["body"] for each in project.json("thread", read["id"])["messages"]][1:] == ["DONE"]
    assert [each["id"] for each in project.json("search", "障害")["messages"]] == [blocked["id"]]
    assert [each["body"] for each in project.json("dead", "list")["dead_letters"]] == ["Skip the queue"]
    assert project.json("pop", "--as", "reviewer", "--team", "night")["body"] == "Another team's"
    assert project("log", "--json").out.count('"event": "sent"') == 6

    again = project.json("send", "--as", "orchestrator", "--to", "worker", "--key", "k", "-m", unread["body"])
    assert again["sent"][0]["id"] == unread["id"]
    project("reply", blocked["id"], "--as", "worker", "-m", "DONE")
    assert project.json("status")["open_count"] == 0
    assert project.office().store.value("PRAGMA integrity_check") == "ok"
