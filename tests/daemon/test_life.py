import re
import shutil

from postman.daemon import control, loop
from postman.daemon.duties import Duty
from postman.store import problems
from tests.waiting import until


def test_an_office_has_one_daemon(project):
    pid = project.start_daemon()
    assert project.start_daemon() == pid
    assert "running already" in project.run("start", "--foreground", code=None).err
    assert control.stop(project.office().store.folder)
    assert project.json("status", "--check")["daemon"]["running"] is False


def test_a_store_that_is_deleted_under_the_daemon_is_saved_and_can_be_restored(project):
    project("send", "--as", "worker", "--to", "reviewer", "--reply-required", "-m", "precious")
    project.start_daemon()
    shutil.rmtree(project.home.rename(project.path / "cleaned"))
    message = until(lambda: project.problems().get("store_replaced"), "the rescue")
    until(lambda: project.json("status")["daemon"]["pid"], "the daemon to start again")
    project("restore", re.search(r"\S+\.db", message)[0])
    assert project.json("pop", "--as", "reviewer")["body"] == "precious"
    assert project.json("status")["daemon"]["running"] and "store_replaced" not in project.problems()


def test_a_failing_duty_is_reported_and_stops_no_other(project, monkeypatch):
    ticks = []

    class Failing(Duty):
        def tick(self, now):
            if not ticks:
                raise OSError("no luck")
            return 0

    class Working(Duty):
        def tick(self, now):
            ticks.append(now)
            return 0

    monkeypatch.setattr(loop, "_all_duties", lambda: [("failing", Failing), ("working", Working)])
    office = project.office()
    running = loop.Loop(office)
    running.round()
    assert office.store.rows("SELECT message FROM problems") == [
        ("the daemon's failing duty fails: no luck",)
    ]
    running.ring()
    running.round()
    running.close()
    assert len(ticks) == 2 and office.store.rows("SELECT message FROM problems") == []


def test_starting_afresh_ends_the_warning_about_a_deleted_store(project):
    problems.report(project.office().store, "store", [problems.Trouble("store_replaced", "it was deleted")])
    assert "store_replaced" in project.problems()
    project("cancel", "--all", "--as", "human")
    assert not project.problems()
