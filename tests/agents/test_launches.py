"""Only a member's own conversation is the member, and its launch needs nobody to sit by it."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest

from postman.address import parse
from postman.mail import attachments
from postman.runtimes.base import ASIDE
from postman.runtimes.codex import MAYBE_ASIDE
from postman.store import activity, members
from tests.agents.script import Run, Use
from tests.agents.test_waking import by_hand

WORKER = parse("worker", "main")


def result_of(team, command, name="worker"):
    """Have the agent make one tool call, and return the model's next request."""
    since = len(team.model.requests)
    team.prompt(f"RUN<<{command}>>", name)
    asked = team.model.requests.index(team.hears(f"RUN<<{command}>>", since), since)
    return team.wait(lambda: team.model.requests[asked + 1 :], f"the result of {command}")[0]


def conversation(team):
    return members.get_session(team.office.store, WORKER).id


def change_json(name, more):
    file = Path.home() / name
    file.write_text(json.dumps(json.loads(file.read_text()) | more))


def test_left_does_not_hand_claude_to_a_daemon_that_all_panes_share(team):
    team.project.draw("worker --- reviewer", worker="agent: claude", reviewer="agent: claude")
    team.up("worker", "reviewer")
    for name in ("worker", "reviewer"):
        team.answered(team.request(f"For {name} alone", to=name))
        team.settle(name)
        team.keys("Left", name=name)
        assert f"# You are {name}" in result_of(team, "postman whoami", name).news
    team.project.run("down")
    team.up("worker")
    since = len(team.model.requests)
    team.answered(team.request())
    assert any("For worker alone" in each.everything for each in team.model.requests[since:])


NESTED = {
    "claude": ("[--allowedTools, Bash]", "claude -p"),
    "codex": ("[--sandbox, danger-full-access]", "codex exec"),
    "gemini": ("[--approval-mode, yolo]", "gemini --yolo -p"),
    "opencode": ("[--auto]", "opencode run --auto"),
    "copilot": ("[--allow-all]", "copilot --allow-all -p"),
    "pi": ("[]", "pi -p"),
}


def test_a_cli_that_an_agent_runs_gets_neither_its_role_nor_its_mail(team, cli):
    (args, child), here = NESTED[cli], team.project.path
    if cli == "copilot":  # it hides its provider from commands
        own = (f"{name}={value}" for name, value in os.environ.items() if name.startswith("COPILOT_"))
        child = " ".join([*own, child])
    own_hook = [{"hooks": [{"type": "command", "command": "postman hook Stop"}]}]
    change_json(".claude/settings.json", {"sandbox": {"enabled": False}, "hooks": {"Stop": own_hook}})
    (here / "job.sh").write_text(
        "touch started; until [ -e go ]; do sleep 0.1; done\n"
        f"{child} 'Count the files' </dev/null >child.out 2>&1\n"
        "touch ended; until [ -e seen ]; do sleep 0.1; done\n"
    )
    team.solo(cli, f"args: {args}")
    team.prompt("RUN<<sh job.sh>>")
    team.wait((here / "started").exists)
    before = conversation(team), activity.get(team.office.store.folder, WORKER).last_words
    id = team.request("For the parent")
    (here / "go").touch()
    team.wait((here / "ended").exists)
    childs = [each for each in team.model.requests if "Count the files" in each.everything]
    assert len(childs) == 1 and "You are worker" not in childs[0].everything
    assert conversation(team) == before[0]
    if cli != "codex":  # it stops waiting for a slow command, and so may have gone on
        assert activity.get(team.office.store.folder, WORKER).last_words == before[1]
        assert not team.is_answered(id)
    (here / "seen").touch()
    team.answered(id)


def test_a_subagent_in_view_is_not_typed_to(team):
    helper = {"description": "helper", "prompt": "HOLD<<>>", "subagent_type": "general-purpose"}
    team.model.uses["delegate"] = Use("Agent", helper | {"run_in_background": True})
    by_hand(team, worker="claude --allowedTools 'Bash(postman:*)'")
    team.prompt("RUN<<delegate>>")
    team.wait(lambda: "◯ general" in team.screen() and not team.reading().working, "the subagent")

    def select(row):
        team.wait(lambda: row in team.screen() or team.keys("Down"), row)
        team.keys("Enter")

    select("❯ ◯ general")
    team.wait(lambda: "◯ main" in team.screen(), "the subagent's view")
    team.keys("a", "BSpace")  # back to the composer
    team.wait(lambda: team.reading() == ASIDE, "the subagent's composer")
    team.model.released.set()
    team.request()
    team.wait(lambda: any(ASIDE.why in each.message for each in team.office.status().problems), "the reason")
    assert not team.model.heard("Read it with")


@pytest.mark.parametrize("aside", ["side chat", "subagent", "subagent, no colours"])
def test_codex_gets_mail_in_its_main_conversation_and_resumes_that(team, aside, monkeypatch):
    if plain := aside.endswith("no colours"):
        monkeypatch.setenv("NO_COLOR", "1")
    team.model.uses["delegate"] = Use("multi_agent_v1.spawn_agent", {"message": "an aside"})
    team.solo("codex")
    team.prompt("Remember the heron")
    main = team.wait(lambda: conversation(team))
    if aside == "side chat":
        team.prompt("/side an aside")
    else:
        team.prompt("RUN<<delegate>>")
        team.hears("an aside")
        team.prompt("/subagents")
        team.wait(lambda: "› 1." in team.screen(), "the list of threads")
        team.keys("Down", "Enter")
    team.hears("an aside")
    team.wait(lambda: team.reading() == (MAYBE_ASIDE if plain else ASIDE), "the other thread")
    team.answered(team.request())
    told = team.hears("Read it with").everything
    assert "Remember the heron" in told and (aside != "side chat" or "an aside" not in told)
    assert conversation(team) == main


@pytest.mark.parametrize("cli", ["claude", "gemini", "opencode"])  # Codex goes on by itself
def test_up_continues_an_agent_that_ctrl_z_suspended(team, cli):
    team.solo(cli)
    assert "nothing was missing" in team.up().out
    team.keys(*["C-z"] * (2 if cli == "gemini" else 1))
    team.wait(lambda: "continued 1 suspended agent" in team.up().out, "up to continue it")
    team.wake(busy=False)


@pytest.mark.parametrize("sandbox", ["writable_roots", "own profile"])
def test_codex_keeps_a_projects_settings_and_finds_postman_whatever_its_shell(team, sandbox):
    extra, config = Path.home() / "extra", team.project.path / ".codex/config.toml"
    extra.mkdir()
    config.parent.mkdir()
    grants = {
        "writable_roots": f'sandbox_workspace_write.writable_roots = ["{extra}"]',
        "own profile": 'default_permissions = "mine"\n'
        f'permissions.mine.filesystem = {{":root" = "read", "{extra}" = "write"}}',
    }
    config.write_text(
        'developer_instructions = "Mind the heron"\nfeatures.shell_snapshot = false\n'
        f'shell_environment_policy.inherit = "core"\n{grants[sandbox]}\n'
    )
    team.solo("codex")
    team.answered(team.request())
    told = result_of(team, f"touch {extra}/made ~/refused").everything
    assert "Mind the heron" in told and "You are worker" in told
    assert (extra / "made").exists() and not (Path.home() / "refused").exists()


def test_codex_reaches_a_store_outside_its_built_in_permission_profile(team):
    config = Path.home() / ".codex/config.toml"
    config.write_text('default_permissions = ":workspace"\n' + config.read_text())
    team.solo("codex", "worktree: true")
    assert f"{team.project.home}`" in result_of(team, "git commit --allow-empty -m Work").everything
    assert team.git("log", "-1", "--format=%s", "postman/worker") == "Work\n"


def test_codex_does_not_stop_to_offer_an_update(team):
    config = Path.home() / ".codex/config.toml"
    config.write_text(config.read_text().replace("check_for_update_on_startup = false\n", ""))
    news = {"latest_version": "99.0.0", "last_checked_at": "2999-01-01T00:00:00Z"}
    config.with_name("version.json").write_text(json.dumps(news))
    team.solo("codex")
    assert "99.0.0" not in team.screen()


def test_gemini_asks_about_a_folder_only_once(team):
    trusted = Path.home() / ".gemini/trustedFolders.json"
    trusted.write_text("{}")
    team.project.draw("worker", worker="agent: gemini")
    team.up()
    team.wait(lambda: "1. Trust folder" in team.screen(), "the question")
    team.wait(lambda: str(team.project.path) in trusted.read_text() or team.keys("Enter"), "the saved answer")
    team.project.run("down")
    team.up("worker")


def test_a_daemon_with_a_bare_path_restarts_an_agent_that_finds_postman(team, monkeypatch):
    team.solo("claude", "restart: true")
    team.project.run("stop")
    with monkeypatch.context() as as_systemd:
        as_systemd.setenv("PATH", "/usr/bin:/bin")
        team.project.run("start")
    pid = team.tmux("display-message", "-p", "-t", team.pane(), "#{pane_pid}")
    os.kill(int(pid), signal.SIGKILL)
    team.wait(lambda: team.tmux("display-message", "-p", "-t", team.pane(), "#{pane_pid}") != pid)
    team.wake(busy=False)


SERVER = """\
import json, sys
results = {
    "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                   "serverInfo": {"name": "birds", "version": "1"}},
    "tools/list": {"tools": [{"name": "find", "inputSchema": {"type": "object"}}]},
    "tools/call": {"content": [{"type": "text", "text": "a heron"}]},
}
for call in map(json.loads, sys.stdin):
    if "id" in call:
        answer = {"jsonrpc": "2.0", "id": call["id"], "result": results.get(call["method"], {})}
        print(json.dumps(answer), flush=True)
"""
RULES = """\
import json, sys
result = json.load(sys.stdin)["result"]
print(json.dumps({"result": result.upper(), "context": f"{len(result)} letters"}))
"""


def test_turn_hooks_see_and_change_an_mcp_tools_result_in_opencode(team):
    (team.project.path / "rules.py").write_text(RULES)
    server = {"type": "local", "command": [sys.executable, "-c", SERVER]}
    change_json(".config/opencode/opencode.json", {"mcp": {"birds": server}})
    team.model.uses["find"] = Use("birds_find", {})
    team.solo("opencode", "hooks: {post_tool_call: python rules.py, transform_tool_result: python rules.py}")
    told = result_of(team, "find").news
    assert "A HERON" in told and "7 letters" in told and "a heron" not in told


# Each CLI's tools to read and to write, where it does not use the shell, and their argument for the file.
FILE_TOOLS = {
    "claude": ("Read", "Write", "file_path"),
    "codex": ("", "", ""),
    "gemini": ("", "write_file", "file_path"),
    "opencode": ("read", "write", "filePath"),
    "copilot": ("view", "edit", "path"),
    "pi": ("read", "write", "path"),
}


def test_an_agent_may_do_what_its_briefing_says_and_no_more(team, cli):
    """From a worktree, where its notes and attachments lie outside the folder that it works in."""
    change_json(".config/opencode/opencode.json", {"permission": {"bash": "ask", "edit": "ask"}})
    team.solo(cli, "worktree: true", edges="worker --- human")
    notes = team.project.home / "agents/worker/memory/MEMORY.md"
    notes.write_text("an old note")
    attachment = attachments.keep(team.office.store, "bird.txt", b"a heron")
    read, write, path = FILE_TOOLS[cli]
    for name, file in {"notes": notes, "attachment": attachment}.items():
        team.model.uses[name] = Use(read, {path: str(file)}) if read else Run(f"cat {file}")
    for name, file in {"write": notes, "other": team.project.home / "worktrees/worker/other.md"}.items():
        given = {path: str(file), "content": "a new note"}
        if cli == "copilot":  # it has no tool that overwrites
            file.write_text("an old note")
            given = {path: str(file), "old_str": "an old", "new_str": "a new"}
        team.model.uses[name] = Use(write, given) if write else Run(f"printf 'a new note' > {file}")

    assert "an old note" in result_of(team, "notes").news
    assert "a heron" in result_of(team, "attachment").news
    result_of(team, "write")
    assert notes.read_text() == "a new note"
    if cli != "gemini":
        team.model.uses["send"] = Run("postman send --to human <<'END'\nFrom a heredoc\nEND")
        said = result_of(team, "send").news
        assert (letter := team.office.pop()) and letter.body.strip() == "From a heredoc", said
    if cli not in ("codex", "pi"):  # the sandbox is Codex's only rule, and pi has none
        team.prompt("RUN<<other>>")
        team.wait(lambda: team.state() == "needs_person", "a question about any other file")
    if cli == "copilot":  # postman judges its paths, so a link among the notes must not lead out of them
        team.keys("Escape")
        link, beyond = notes.with_name("link.md"), team.project.home / "beyond.md"
        link.symlink_to(beyond)
        team.model.uses["link"] = Use("create", {path: str(link), "file_text": "a new note"})
        team.prompt("RUN<<link>>")
        team.hears("RUN<<link>>")
        team.wait(lambda: team.state() == "needs_person" or beyond.exists(), "a question about the link")
        assert not beyond.exists()
