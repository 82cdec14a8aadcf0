import json
import os
import signal

import pytest

from postman.daemon.timers import RECHECK, Timers
from postman.errors import BadInput
from postman.mail import messages, slots
from postman.office import permissions
from postman.team import permit
from tests.project import POSTMAN
from tests.waiting import until

ASK = "permissions: {ask: human, deny_after: 10m}"
CALL = {"tool_name": "Bash", "tool_input": {"command": "rm -rf build"}, "cwd": "/src"}


@pytest.fixture
def office(project):
    project.draw(settings=ASK)
    return project.office("human")


@pytest.fixture
def asks(project, office, tmp_path):
    """Start a hook that asks, and return it once its request is stored, with the request's id."""

    def start(member="worker", agent="claude", **options):
        before = {each.id for each in office.status().open}
        (tmp_path / "call").write_text(json.dumps(CALL))
        with open(tmp_path / "call") as call:
            words = ("hook", "PermissionRequest", "--agent", agent, "--as", member)
            hook = project.spawn(*words, stdin=call, **options)
        return hook, until(lambda: {each.id for each in office.status().open} - before, "the request").pop()

    return start


def decision(hook):
    out, err = hook.communicate(timeout=30)
    assert (hook.returncode, err) == (0, "")
    return json.loads(out)["hookSpecificOutput"]["decision"] if out else None


def hook_says(project, event="PermissionRequest", agent="claude", call=CALL):
    return project("hook", event, "--agent", agent, "--as", "worker", stdin=json.dumps(call)).out


def test_one_approval_allows_one_call_and_leaves_nothing_to_read(project, office, asks):
    (first, id), (second, other) = asks(), asks()
    assert "worker asks to use Bash in /src:\n\n    command: rm -rf build\n" in project("show", id).out
    head = project("show", id, "--as", "human").out.split("---")[1]
    assert f"\napprove: postman approve {id} --as human\ndeny: postman deny {id} --as human\n" in head
    assert "\nreply:" not in head
    assert [each.message for each in office.status().problems] == [
        f"worker is waiting for permission to use Bash: rm -rf build; `postman approve {each}` or "
        f"`postman deny {each}`"
        for each in (id, other)
    ]
    assert project("approve", id, "--as", "human").out == "approved for worker: Bash: rm -rf build\n"
    assert decision(first) == {"behavior": "allow"}
    assert "too late" in project("deny", id, "--as", "human", code=2).err
    hook_says(project, "PostToolUse")
    assert [each.id for each in permissions.waiting(office.paths)] == [other]
    project("deny", other, "--as", "human", "-m", "Keep it.")
    assert decision(second) == {
        "behavior": "deny",
        "message": f"postman: denied by human: Keep it. {permit.GO_ON}",
    }
    assert not office.status().problems and not messages.tallies_by_node(office.store)


def test_a_call_that_nobody_answers_is_denied_and_its_slot_closes(project):
    project.draw(settings="permissions: {ask: human, deny_after: 1ms}")
    said = json.loads(hook_says(project))["hookSpecificOutput"]["decision"]
    assert said["behavior"] == "deny" and "another way" in said["message"] and "BLOCKED" in said["message"]
    assert not project.problems() and not messages.tallies_by_node(project.office().store)


def test_no_agent_can_allow(project, office, asks, tmux, monkeypatch):
    hook, id = asks()
    assert "only human" in project("approve", id, "--as", "worker", code=3).err
    for name in ("POSTMAN_NODE", "CLAUDECODE", "CODEX_THREAD_ID", "GEMINI_CLI", "OPENCODE"):
        with monkeypatch.context() as patch:
            patch.setenv(name, "human")
            assert f"{name} is set" in project("approve", id, "--as", "human", code=3).err
    bare = f"env -i HOME={os.environ['HOME']} PATH={os.environ['PATH']} {POSTMAN} approve {id} --as human"
    pane = tmux.pane("worker", "env -i sh", cwd=project.path)
    project("bind", "worker", "--pane", pane)
    (project.path / "script").write_text(f"({bare} 2>said &)")  # and so without its parent
    tmux.type(pane, "sh script")
    until(lambda: (said := project.path / "said").exists() and "under a member's pane" in said.read_text())
    assert hook.poll() is None and permissions.get(office.paths, id).state == "waiting"


def test_nothing_in_the_store_allows_a_call_or_changes_the_one_shown(project, office, asks):
    hook, id = asks()
    office.store.run("UPDATE bodies SET body = replace(body, 'rm -rf build', 'ls')")
    assert "was changed in the store" in project("approve", id, "--as", "human", code=3).err
    assert "rm -rf build" in permissions.get(office.paths, id).shown
    [warning] = project.json("reply", id, "--as", "human", "-m", "APPROVED: go on")["warnings"]
    assert warning.startswith("a reply denies the call")
    assert decision(hook)["behavior"] == "deny"
    with pytest.raises(BadInput, match=r"too late: \w+ was denied by a reply"):
        permit.decide(office, id, True, "telegram/1001")
    assert not messages.tallies_by_node(office.store)


def test_a_waiting_call_holds_up_a_rename_and_a_purge_denies_it(project, office, asks):
    hook, id = asks()
    assert f"postman deny {id}" in project("agent", "rename", "worker", "smith", "--as", "human", code=3).err
    permit.purge(office, "worker")  # with its request still open, as if the hook had missed the cancel
    assert decision(hook)["behavior"] == "deny" and not permissions.get(office.paths, id)
    hook, id = asks()
    project("agent", "rm", "worker", "--purge", "--yes", "--as", "human")
    assert decision(hook)["behavior"] == "deny" and not office.status().open


@pytest.mark.parametrize("how", ["terminated", "killed", "agent gone", "tool ran"])
def test_the_slot_closes_when_the_cli_waits_no_longer(project, office, asks, how):
    hook, id = asks()
    if how == "tool ran":
        hook_says(project, "PostToolUse")
    elif how == "agent gone":
        hook.stdout.close()
    else:
        hook.send_signal(signal.SIGTERM if how == "terminated" else signal.SIGKILL)
    hook.wait(30)
    if how == "killed":
        assert "too late" in project("approve", id, "--as", "human", code=2).err
    assert hook.stdout.closed or not hook.stdout.read()
    assert slots.find(office.store, id).state == "cancelled"
    assert permissions.get(office.paths, id).state == "withdrawn" and not permissions.asked_ids(office.paths)


def test_the_daemon_closes_the_slot_of_a_hook_that_was_killed(office, asks):
    hook, id = asks()
    timers = Timers(office, lambda: None)
    assert timers.tick(office.store.now()) <= RECHECK and slots.find(office.store, id).open
    hook.kill()
    hook.wait()
    timers.tick(office.store.now())
    assert not slots.find(office.store, id).open


def test_a_pool_member_with_no_route_or_sends_left_asks_on_its_own_host(project, office, asks, relay):
    profile = "count: 2\nhost: elsewhere\nbounding: {max_sends_per_hour: 0, max_open_requests: 0}"
    project.draw(settings=f"{ASK}\n{relay}", worker=profile)
    hook, id = asks("worker#2")
    assert messages.get(office.store, id).state == "unread"
    permit.decide(office, id, True, "telegram/1001")
    assert decision(hook) == {"behavior": "allow"}
    assert permissions.get(office.paths, id).outcome == "allowed by telegram/1001"


def test_with_no_daemon_the_status_bar_says_how_to_answer(project, asks, tmux):
    pane = tmux.pane("other")
    inside = {"TMUX": f"{tmux.socket},{tmux('display-message', '-p', '#{pid}')},0", "TMUX_PANE": pane}
    hook, id = asks(agent="codex", env=os.environ | inside)

    def bar():
        return tmux("display-message", "-p", "-t", pane, "#{T:status-right}")

    until(lambda: f"postman approve|deny {id}" in bar(), bar)
    project("deny", id, "--as", "human")
    assert decision(hook)["behavior"] == "deny" and "postman" not in bar()


@pytest.mark.parametrize("case", ["unset", "untrusted", "gemini"])
def test_where_nobody_is_asked_status_still_shows_the_command(project, case):
    project.draw(settings="" if case == "unset" else ASK, trusted=case != "untrusted")
    told = {"notification_type": "ToolPermission", "details": {"type": "exec", "command": "rm -rf build"}}
    assert not (
        hook_says(project, "Notification", "gemini", told) if case == "gemini" else hook_says(project)
    )
    assert project.problems()["needs_person"].endswith(": rm -rf build; see `postman peek worker`")
    assert not project.office().status().open


def test_what_is_shown_hides_no_character_and_no_field_poses_as_another(office):
    given = {"command": "ls\r\x1b[2K\u200b\ndescription: 安全", "timeout": 5}
    call = permissions.Permission("m1", "", office.actor.address, "Bash", given, "", "", 0, 0)
    assert call.shown.split("\n")[2:] == [
        "    command:",
        "        ls\\r\\x1b[2K\\u200b",
        "        description: 安全",
        "    timeout: 5",
    ]


@pytest.mark.parametrize(("setting", "cause"), [("ask: worker", "`human`"), ("deny_after: 2d", "24h")])
def test_a_setting_that_cannot_hold_is_refused(project, setting, cause):
    project.draw(settings=f"permissions: {{{setting}}}", trusted=False)
    said = project("check", code=None)
    assert said.code and cause in said.out + said.err
