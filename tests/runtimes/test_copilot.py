import json
import subprocess
import sys
import time

import pytest

from postman.runtimes import copilot, hook_formats


@pytest.mark.parametrize(
    "command",
    [
        "postman pop",
        "postman reply m1 -m 'DONE\n$(date) `date` \"ok\"; rm x' && postman pop --all",
        'postman send --to worker#2 -m "She said \\"鷺\\" for \\$5"',
        "postman send --to lead <<'END'\n$(date)\n END\nENDING\nEND\n",
        "postman status; tmux-a2a-postman pop\npostman whoami",
    ],
)
def test_a_line_of_mail_commands_is_permitted(command):
    assert copilot.is_permitted(command)


@pytest.mark.parametrize(
    "command",
    [
        *("", "postman", "postman popx", "postman run -- true", "A=1 postman pop", "./postman pop"),
        *(
            f"postman pop{rest}"
            for rest in ("; true", " && true", "\ntrue", " | sh", " & true", " > x", " <x")
        ),
        *(
            f"postman send -m {word}"
            for word in ("$(true)", '"$(true)"', '"`true`"', "$HOME", "*", "<(true)")
        ),
        "postman pop #'\ntrue\n'",
        "postman pop \\'; true; \\'",
        "postman pop 'unclosed",
        "postman send <<END\n$(true)\nEND",
        "postman send <<'END'\nwords\nEND\ntrue\nEND",
        "postman send <<'END' && true\nwords\nEND",
        "postman send " + "a " * 50_000 + "$",
    ],
    ids=lambda command: command[:40],
)
def test_a_line_that_may_run_or_write_anything_else_is_not(command):
    assert not copilot.is_permitted(command)


def test_its_hook_allows_mail_but_not_outside_a_sandbox():
    call = {"toolName": "bash", "toolInput": {"command": "postman pop"}}
    said = subprocess.check_output([sys.executable, "-m", copilot.__name__], input=json.dumps(call).encode())
    assert json.loads(said) == {"behavior": "allow"}
    call["toolInput"]["requestSandboxBypass"] = True
    assert copilot.allowance(call) == {}


def test_its_last_words_come_from_the_transcript_which_its_session_names(tmp_path, monkeypatch):
    monkeypatch.setenv("COPILOT_HOME", str(tmp_path))
    file = tmp_path / "session-state/abc/events.jsonl"
    assert hook_formats.parse("copilot", "Stop", {"session_id": "abc"}).text == ""
    file.parent.mkdir(parents=True)
    said = [f'{{"type":"assistant.message","data":{{"content":"{words}"}}}}\n' for words in ("First", "鷺")]
    file.write_text("".join(said) + '{"type":"assistant.message","da')
    call = hook_formats.parse("copilot", "Stop", {"session_id": "abc"})
    assert (call.transcript, call.text) == (str(file), "鷺")


def entry(kind, second, words=None, **more):
    fields = {"type": kind, "data": {"content": words}, "timestamp": f"2026-01-01T00:00:0{second}.000Z"}
    return json.dumps(fields | more, separators=(",", ":")) + "\n"


def words_at_the_end(file, second):
    raw = {"transcript_path": str(file), "timestamp": f"2026-01-01T00:00:0{second}.000Z"}
    return hook_formats.parse("copilot", "Stop", raw).text


@pytest.mark.parametrize("earlier", ["", entry("assistant.message", 1, "Old") + entry("hook.start", 2)])
def test_its_last_words_are_awaited_as_it_writes_them_after_the_hook_starts(tmp_path, monkeypatch, earlier):
    file = tmp_path / "events.jsonl"
    if earlier:
        file.write_text(earlier)
    turn = entry("assistant.message", 3, "New") + entry("hook.start", 4)
    monkeypatch.setattr(time, "sleep", lambda seconds: file.write_text(earlier + turn))
    assert words_at_the_end(file, 4) == "New"


def test_an_earlier_turns_words_do_not_stand_in_for_those_that_are_never_written(tmp_path, monkeypatch):
    file = tmp_path / "events.jsonl"
    file.write_text(entry("assistant.message", 1, "Old") + entry("hook.start", 2))
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    assert (words_at_the_end(file, 2), words_at_the_end(file, 4)) == ("Old", "")


def test_a_subagents_words_in_its_transcript_are_not_its_own(tmp_path):
    file = tmp_path / "events.jsonl"
    file.write_text(entry("assistant.message", 1, "Mine") + entry("assistant.message", 2, "Its", agentId="a"))
    assert words_at_the_end(file, 2) == "Mine"


def test_a_turn_in_which_it_said_nothing_has_no_last_words(tmp_path):
    file = tmp_path / "events.jsonl"
    file.write_text(
        entry("assistant.message", 1, "Old") + entry("user.message", 2, "Go") + entry("hook.start", 3)
    )
    assert words_at_the_end(file, 3) == ""


@pytest.mark.parametrize("odd", [entry("tool.execution_complete", 1, "x" * 300_000), "\n", "[]\n"], ids=len)
def test_a_line_that_cannot_be_read_neither_ends_the_wait_nor_hides_the_words(tmp_path, monkeypatch, odd):
    file = tmp_path / "events.jsonl"
    file.write_text(odd)
    turn = entry("assistant.message", 2, "New") + entry("hook.start", 3)
    monkeypatch.setattr(time, "sleep", lambda seconds: file.write_text(odd + turn + odd[-3:]))
    assert words_at_the_end(file, 3) == "New"
