"""Why a turn failed, and what is done about it."""

import json
import os
import shlex
import signal
import sys
from datetime import datetime
from math import inf

import pytest

from postman.address import Address
from postman.chart.model import Retry
from postman.daemon.recovery import Recovery, remedy
from postman.daemon.state import State
from postman.daemon.watch import IDLE_PROCESS_POLL
from postman.runtimes import failures
from postman.runtimes.base import CARRY_ON, MAIL
from postman.runtimes.registry import RUNTIMES
from postman.store import activity
from postman.text import stamp
from postman.tmux.processes import is_stopped
from tests.runtimes.test_screens import reading
from tests.tmux.stand_in import StandIn
from tests.waiting import until

WORKER = Address("main", "worker")


def at(text):
    return datetime.fromisoformat(text).timestamp()


NOW = at("2026-12-30T12:00:30Z")
WORDS = {
    "Quota exceeded. Check your plan and billing details.": "billing",
    "You exceeded your current quota, please check your plan and billing details.": "usage_limit",
    "You’ve hit your usage limit. Upgrade to Pro, or purchase more credits": "usage_limit",
    "unexpected status 401 Unauthorized": "login",
    '[API Error: {"error":{"code":400,"message":"API key not va\nlid."}}]': "login",
    "Context limit reached · /compact or /clear to continue": "context_full",
    "We’re currently experiencing high demand": "api_error",
    "": "api_error",
}
RESETS = {
    "resets 3pm (Europe/Warsaw)": at("2026-12-30T14:00Z"),
    "resets 12:30am (UTC)": at("2026-12-31T00:30Z"),
    "resets 12pm (UTC)": at("2026-12-30T12:00Z"),  # within this minute, and not tomorrow
    "resets Jan 3, 6am (Asia/Tokyo)": at("2027-01-02T21:00Z"),
    "try again at Jan 3rd, 2027 5:29 PM.": at("2027-01-03T17:29"),
    "try again in 1 day 2 hours 5 minutes.": NOW + 93900,
    "Please retry in 34.5s.": NOW + 34.5,
    "resets Feb 31, 6am (../../etc)": 0,
    "no time": 0,
}


def test_a_providers_words_tell_the_cause_and_when_a_limit_ends():
    assert {words: failures.from_words(words, NOW).cause for words in WORDS} == WORDS
    assert {words: failures.from_words(f"Usage limit. {words}", NOW).until for words in RESETS} == RESETS


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("claude/usage-limit", "usage_limit"),
        ("claude/context-limit", "context_full"),
        ("codex/rate-limited", "usage_limit"),
        ("gemini/retrying", "usage_limit"),
        ("opencode/retrying", "usage_limit"),
    ],
)
def test_with_no_hooks_the_screen_tells_the_cause(name, cause):
    assert failures.from_words(reading(f"{name}.txt").failure, NOW).cause == cause


def test_each_cause_has_its_remedy():
    def after(cause, tries=0, until=None, state="limited"):
        return remedy(State(state, "", cause, until), 1000, tries, Retry())

    assert [after("api_error", tries).due - 1000 for tries in (0, 1, 2, 5, 9999)] == [30, 60, 120, 900, 900]
    assert after("usage_limit", until=9000) == ("nudge", 9000)
    assert after("usage_limit") == ("nudge", 1900)
    assert after("usage_limit", until=990) == ("nudge", 1050)  # it ends somewhere in that minute
    assert after("usage_limit", 1, until=990) == ("nudge", 1060)  # the time was given only to the minute
    assert after("usage_limit", until=9000, state="needs_person") == ("restart", 9060)
    assert after("login") == after("billing") == ("none", inf)
    assert [after("context_full", tries) for tries in (0, 1)] == [("nudge", 1000), ("afresh", 1030)]


def hook(project, event, agent="claude", **said):
    said = json.dumps({"session_id": "one"} | said)
    return project("hook", event, "--agent", agent, "--as", "worker", stdin=said).out


def shown(project):
    (worker,) = [node for node in project.json("status")["nodes"] if node["name"] == "worker"]
    return worker["members"][0]


def test_a_cause_stays_through_a_retry_and_ends_when_the_model_answers(project):
    words = "You've hit your limit"
    hook(project, "StopFailure", error="rate_limit", last_assistant_message=words, resets_at=NOW)
    hook(project, "UserPromptSubmit")
    hook(project, "StopFailure", error="rate_limit", last_assistant_message=words, resets_at=NOW - 30)
    hook(project, "StopFailure", error="billing_error", agent_id="a subagent")
    member = shown(project)
    assert (member["cause"], member["until"], member["detail"]) == ("usage_limit", stamp(NOW), words)
    assert "worker has hit a usage limit until" in project.problems()["limited"]
    hook(project, "PreToolUse", tool_name="Bash", tool_input={"command": "make\x1b[2J test"})
    member = shown(project)
    assert (member["cause"], member["until"], "limited" in project.problems()) == (None, None, False)
    assert member["doing"].startswith("Bash: make") and member["doing"].isprintable()


def test_a_failed_turn_of_gemini_is_not_kept_going_and_its_transcript_tells_why(project, tmp_path):
    transcript, recovery, store = tmp_path / "chat.jsonl", Recovery(), project.office().store

    def cause_after(kind, content, ago=0):
        entry = {"timestamp": datetime.fromtimestamp(store.now() - ago).astimezone().isoformat()}
        with transcript.open("a") as file:
            print(json.dumps(entry | {"type": kind, "content": content}), '\n{"timestamp": []}', file=file)
        recovery.follow(store, WORKER, RUNTIMES["gemini"])
        return activity.get(store.folder, WORKER).cause

    hook(project, "SessionStart", "gemini")
    hook(project, "BeforeAgent", "gemini", transcript_path=str(transcript))
    assert cause_after("error", "[API Error: from before it was resumed]", ago=60) == ""
    assert cause_after("error", "[API Error: API key not valid]") == "login"
    project.office("human").send("worker", "More work")
    said = {"prompt_response": "[no response text]", "transcript_path": str(transcript)}
    assert hook(project, "AfterAgent", "gemini", **said) == ""
    assert cause_after("user", "[API Error: 429]") == "login"
    assert cause_after("gemini", "[API Error: 429]") == ""


@pytest.fixture
def claude(rig, tmux, tmp_path):
    rig.draw(settings="retry: {first: 100s, longest: 150s}")
    rig.agent(title="other")
    agent = StandIn(tmp_path, "claude").called("claude").open(tmux)
    rig.reaches("idle")
    return agent


def fails(rig, error):
    activity.update(
        rig.office.store.folder,
        WORKER,
        lambda known: known._replace(
            state="idle", since=rig.clock.now, progress_at=rig.clock.now, cause=error
        ),
    )
    rig.reaches("limited")


def test_a_login_fault_is_never_retried_and_an_api_error_is_as_the_chart_says(rig, claude, project):
    fails(rig, "api_error")
    rig.run_rounds(later=90)
    assert claude.keys == ""
    rig.run_rounds(later=11)
    until(lambda: claude.lines == [CARRY_ON])
    fails(rig, "login")
    rig.until(lambda: "`postman resume worker`" in rig.problem("needs_person"))
    rig.send()
    rig.run_rounds(later=86400)
    assert claude.lines == [CARRY_ON]
    project("resume", "worker")
    rig.until(lambda: len(claude.lines) == 2)


# It gives its child the terminal, as a shell does, but takes no notice of a stop.
DEAF_LAUNCHER = """
import os, signal, subprocess, sys
signal.signal(signal.SIGTTOU, signal.SIG_IGN)
subprocess.run(sys.argv[1:], process_group=0, preexec_fn=lambda: os.tcsetpgrp(0, os.getpid()))
"""


@pytest.mark.parametrize("mail", [False, True])
def test_an_idle_agent_that_is_stopped_in_silence_is_named_and_gets_no_key(rig, tmux, tmp_path, mail):
    rig.agent(title="other")
    claude = StandIn(tmp_path, "claude").called("claude")
    tmux.pane("worker", f"exec {sys.executable} -c {shlex.quote(DEAF_LAUNCHER)} {claude.command}")
    rig.reaches("idle")
    watched = rig.waker.watcher.watched[WORKER]
    last_output = ("display-message", "-p", "-t", watched.pane.id, "#{window_activity}")
    rig.until(lambda: watched.captured_at > int(tmux(*last_output)) + 1, "the last capture")
    os.kill(watched.agent_pid, signal.SIGSTOP)
    until(lambda: is_stopped(watched.agent_pid))
    if mail:
        rig.send()
        rig.run_rounds()
    rig.run_rounds(0 if mail else IDLE_PROCESS_POLL)
    assert "worker is suspended" in rig.problem("needs_person")
    assert not watched.backoff.ignored and not watched.blocked_tries
    os.kill(watched.agent_pid, signal.SIGCONT)
    rig.until(lambda: rig.row().state != "needs_person" and claude.lines == [MAIL] * mail)


def test_an_agent_that_is_suspended_at_a_shell_has_not_exited(rig, tmux, tmp_path):
    rig.agent(title="other")
    pane = tmux.pane("worker", "exec bash --norc")
    tmux("send-keys", "-t", pane, StandIn(tmp_path, "claude").called("claude").command, "Enter")
    rig.reaches("idle")
    rig.send(reply_required=True)
    rig.pop()
    os.kill(int(rig.row().occupant.rpartition(",")[2]), signal.SIGSTOP)
    rig.reaches("needs_person")
    rig.restart()
    rig.run_rounds()
    assert "worker is suspended" in rig.problem("needs_person")
    assert rig.pop("boss") is None
    tmux("send-keys", "-t", pane, "kill -9 %1", "Enter")
    rig.reaches("exited")
