"""What a newcomer types does the obvious thing, and a doubtful call says why and loses nothing."""

import os
import shlex
import subprocess

import pytest

from postman.cli.call import Call
from postman.problems import Problem
from postman.status.current import MOST_OPEN
from postman.store import problems
from tests.project import POSTMAN
from tests.waiting import until


def last_sent(project):
    found = project.office().store.row(
        "SELECT to_node, body FROM messages JOIN bodies USING (seq) ORDER BY seq DESC"
    )
    return found and tuple(found)


def test_a_name_and_a_body_need_no_flags(project):
    for typed, stdin, expected in [
        ("ask 'Add a flag'", "", ("messenger", "Add a flag")),
        ("ask Add two flags", "", ("messenger", "Add two flags")),
        ("ask フラグを足して", "", ("messenger", "フラグを足して")),
        ("ask 'worker is slow'", "", ("messenger", "worker is slow")),
        ("ask Worker 'Is it done?'", "", ("worker", "Is it done?")),
        ("send hi", "", ("messenger", "hi")),
        ("send worker hi", "", ("worker", "hi")),
        ("send worker,reviewer hi you two", "", ("reviewer", "hi you two")),
        ("send 'worker, reviewer' both", "", ("reviewer", "both")),
        ("send worker, reviewer you two", "", ("reviewer", "you two")),
        ("send worker, please stop", "", ("worker", "please stop")),
        ("send --to worker reviewer", "", ("worker", "reviewer")),
        ("send worker -m flagged", "", ("worker", "flagged")),
        ("send worker", "piped\n", ("worker", "piped\n")),
        ("send worker -", "dashed\n", ("worker", "dashed\n")),
        ("send worker --urgent -- --force is gone", "", ("worker", "--force is gone")),
        ("inject reviewer the build is red", "", ("reviewer", "the build is red")),
    ]:
        verb, *words = shlex.split(typed)
        waits = ["--timeout", "0"] if verb == "ask" else []
        project(verb, "--as", "human", *waits, *words, stdin=stdin, code=4 if waits else 0)
        assert last_sent(project) == expected, typed


def test_reply_and_reject_take_their_text_after_the_id(project):
    id = project.json("send", "worker", "Fix it", "--reply-required", "--as", "reviewer")["sent"][0]["id"]
    project("reply", id, "It", "is fixed", "--as", "worker")
    assert last_sent(project) == ("reviewer", "It is fixed")
    project("reject", id, "No test", "--as", "reviewer")
    assert last_sent(project) == ("worker", "No test") and project.json("status")["open_count"] == 1


def test_a_doubtful_call_sends_nothing_and_names_the_cause(project):
    for typed, cause in [
        ("ask worker", "worker is taken as the recipient"),
        ("ask wroker", "looks like worker"),
        ("send worker hi -m ho", "given twice, as hi and with -m"),
        ("send 'Add a flag' --file x", "given twice"),
        ("send --to worker reviewer -m hi", "commas"),
        ("send '' hi", "empty"),
        ("send worker '--force is gone'", "put -- before"),
    ]:
        assert cause in project(*shlex.split(typed), "--as", "human", code=2).err, typed
    log = project.path / "log"
    log.write_text("a log")
    with log.open() as given:
        sender = project.spawn("send", "worker", "see", "--as", "human", stdin=given)
    assert sender.wait() == 2 and "given twice" in sender.stderr.read()
    assert last_sent(project) is None


def test_text_beside_a_pipe_that_is_slow_to_write_is_sent_with_a_warning(project):
    sender = project.spawn("send", "worker", "see", "--as", "human", stdin=subprocess.PIPE)
    assert sender.wait() == 0
    assert "stdin is not read" in sender.stderr.read()


def test_advice_fits_the_mistake(project):
    assert "TEAM:NODE" in project("send", "worker:", "hi", "--as", "human", code=3).err
    assert "first six" in project("dead", "drop", "d7g7", code=2).err
    assert "first six" in project("run", "--replay", "e7g7", "--as", "human", code=125).err
    assert "if it is text" not in project("help", "ask", "--nope", code=2).err


@pytest.mark.parametrize(
    "typed", ["ask wroker fix it", "ask bob 'fix it'", "send bob fix it", "send bob -m 'fix it'"]
)
def test_a_wrong_name_is_refused_and_the_text_is_kept(project, typed):
    assert "there is no node" in project(*shlex.split(typed), "--as", "human", code=3).err
    (kept,) = project.json("dead", "list")["dead_letters"]
    assert (kept["to"], kept["body"], last_sent(project)) == (typed.split()[1], "fix it", None)


def test_status_of_one_name_shows_only_what_concerns_it(project):
    project.draw(worker="count: 2")
    lead = project.office("orchestrator")
    for _ in range(MOST_OPEN):
        lead.send("reviewer", "An older one", reply_required=True)
    first, second = lead.send("worker#1,worker#2", "Build it", reply_required=True).ids
    (far,) = project.office("orchestrator", "lab").send("worker", "Elsewhere", reply_required=True).ids

    def opened(name):
        found = project.json("status", name)
        assert found["open_count"] == len(found["open"])
        return [each["id"] for each in found["open"]]

    assert [opened(name) for name in ("Worker", "worker#2", "lab:worker", "lab", "human")] == [
        [first, second],
        [second],
        [far],
        [far],
        [],
    ]
    assert [node["name"] for node in project.json("status", "worker")["nodes"]] == ["worker"]
    assert project("status", "worker#2", "--oneline").out.startswith("1 open")
    shown = project("status", "worker").out
    assert first in shown and "reviewer" not in shown
    for name, cause in [
        ("wroker", "did you mean worker"),
        ("worker#3", "count is 2"),
        ("lap:worker", "mean lab"),
    ]:
        assert cause in project("status", name, code=3).err


def test_status_check_of_one_name_ignores_the_troubles_of_others(project):
    reported = [Problem.of("no_branch", "worker", "it is dirty", team="main", id="m1", path="/w")]
    problems.report(project.office().store, "test", reported)
    project("status", "worker", "--check", code=5)
    project("status", "reviewer", "--check")
    project.chart.write_text("```mermaid\ngraph LR\na -->\n```")
    assert list(project.problems("reviewer")) == ["chart"]


def test_an_agent_drops_only_its_own_dead_letters_and_the_person_all(project):
    for sender, team in [("worker", "main"), ("reviewer", "main"), ("worker", "lab"), ("worker", "far")]:
        project("send", "nobody", "hi", "--as", sender, "--team", team, code=3)
    own, *others = [each["id"] for each in project.json("dead", "list")["dead_letters"]]
    project("dead", "drop", code=2)
    project("dead", "drop", own, "--all", code=2)
    assert "who you are" in project("dead", "drop", "--all", code=2).err
    assert project.json("dead", "drop", "--all", "--as", "worker")["dropped"] == [own]
    assert project.json("dead", "drop", "--all", "--as", "human", "--team", "far")["dropped"] == others[2:]
    assert project.json("dead", "drop", "--all", "--as", "human")["dropped"] == others[:2]
    assert project.json("status")["dead_letters"] == 0


def test_a_warning_is_folded_between_words_on_a_terminal_and_nowhere_else(project, tmux):
    warning = "warning: the daemon is not running, so the mail is stored and nobody is woken;"
    assert project.run("send", "worker", "hi", "--as", "human").err == f"{warning} run `postman start`\n"
    pane = tmux.pane("shell", f"stty cols 95; {POSTMAN} send worker hi --as human; cat", cwd=project.path)
    until(lambda: f"{warning} run\n  `postman start`\n" in tmux.screen(pane), lambda: tmux.screen(pane))


def test_a_wide_letter_counts_twice_in_a_folded_warning(monkeypatch, capsys):
    monkeypatch.setattr(os, "get_terminal_size", lambda _: os.terminal_size((24, 5)))
    Call({}).warn("設計担当者 と 実装担当者 wait")
    assert capsys.readouterr().err == "warning: 設計担当者 と\n  実装担当者 wait\n"
