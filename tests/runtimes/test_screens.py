import os
import random
import re
from pathlib import Path
from unittest import mock

import pytest

from postman.chart.model import Patterns
from postman.runtimes.base import HINT_OR_DRAFT, MAIL, SHELL_MODE, Screen
from postman.runtimes.codex import MAYBE_ASIDE
from postman.runtimes.registry import RUNTIMES, recognise
from postman.tmux.nudge import is_clear
from postman.tmux.processes import Program
from postman.tmux.screen import Occupant, View, look

SCREENS = Path(__file__).parent / "screens"
STATES = [row.split("\t") for row in (SCREENS / "states.tsv").read_text().splitlines() if row[0] != "#"]


def read(cli, screen):
    """As the daemon does. A capture has no processes, so they are told from its command."""
    argv = ["node", f"/usr/bin/{cli}"] if screen.command == "node" else [screen.command]
    with mock.patch("postman.tmux.screen.foreground_job", lambda pid: Program(pid, argv, True)):
        return look(View(screen, 120, False, "", ""), None).reading


def reading(name, edit=lambda capture: capture):
    head, _, capture = (SCREENS / name).read_text().partition("\n")
    values = dict(re.findall(r"(\w+)=(\S*)", head))
    cursor = int(values["cursor_x"]), int(values["cursor_y"]), values["cursor_flag"] == "1"
    screen = Screen(edit(capture), values["pane_current_command"], *cursor, width=int(values["pane_width"]))
    return read(re.match("[a-z]+", name)[0], screen)


@pytest.mark.parametrize(("name", "state"), STATES)
def test_every_captured_screen_reads_as_labelled(name, state):
    assert reading(name).state == state


@pytest.mark.parametrize("cli", RUNTIMES)
def test_a_draft_is_read_out(cli):
    assert reading(f"{cli}/half-typed.txt").composer == "human draft"


@pytest.mark.parametrize("cli", RUNTIMES)
def test_shell_mode_is_named(cli):
    assert reading(f"{cli}/shell-mode.txt") == SHELL_MODE


def test_what_may_be_a_hint_is_not_called_a_draft():
    def without_footer(capture):
        return capture.rstrip("\n").rpartition("\n")[0]

    assert reading("claude/no-colour-hint.txt", without_footer) == HINT_OR_DRAFT


@pytest.mark.parametrize(
    ("last_item", "doubtful"),
    [
        ("Peirce", True),
        ("McClintock", True),
        ("Kant the 2nd [explorer]", True),
        ("Main [default]", False),
        ("Fix the parser", False),
    ],
)
def test_codex_with_no_colours_is_not_typed_to_if_a_subagent_may_be_in_view(last_item, doubtful):
    seen = reading("codex/no-colour-rate-limited.txt", lambda capture: capture.replace("You ha…", last_item))
    assert (seen == MAYBE_ASIDE) is doubtful


@pytest.mark.parametrize("cli", ["codex", "opencode"])
def test_a_wrapped_nudge_is_no_draft(cli):
    assert reading(f"{cli}/nudge-narrow.txt").composer == MAIL


def test_a_nudge_that_has_scrolled_is_neither_submitted_nor_called_a_draft():
    scrolled = reading("codex/nudge-narrow.txt", lambda capture: capture.replace("You have ", ""))
    assert (scrolled.state, scrolled.holds_nudge) == ("not-ready", False)


@pytest.mark.slow
def test_a_half_drawn_screen_breaks_no_reader_and_makes_no_dialog_a_composer():
    chance = random.Random(1)

    def half_drawn(capture):
        rows = capture.split("\n")
        return "\n".join(row if chance.random() < 0.85 else "" for row in rows)

    for name, state in STATES:
        seen = {reading(name, half_drawn).state for _ in range(5)}
        if state == "dialog" or "shell-mode" in name:
            assert seen <= {"dialog", "not-ready"}, name


def test_opencodes_sidebar_hides_no_failure():
    def with_sidebar(capture):
        return "\n".join(row + " " * 84 + "[ ] a thing to do" for row in capture.split("\n"))

    assert reading("opencode/api-error.txt", with_sidebar).state == "limited"


@pytest.mark.parametrize("cli", RUNTIMES)
def test_an_old_busy_marker_above_an_idle_prompt_is_ignored(cli):
    def with_marker(capture):
        return "• Working (esc to interrupt) (esc to cancel) esc interrupt\n" + capture.partition("\n")[2]

    assert reading(f"{cli}/idle-empty.txt", with_marker).state == "ready"


@pytest.mark.parametrize("cli", RUNTIMES)
@pytest.mark.parametrize("capture", ["", "\n" * 24, "$ ", "❯\xa0\n› \n > \n┃", "\x1b[38;5m\x1b[;;m\x1b]8;;"])
def test_a_screen_that_is_not_understood_is_not_ready(cli, capture):
    assert read(cli, Screen(capture, cli, 2, 0, True)).state == "not-ready"


@pytest.mark.parametrize(
    ("command", "argv", "name"),
    [
        ("claude", [], "claude"),
        ("2.1.358", ["claude", "--resume"], "claude"),
        ("node", ["node", "/usr/local/bin/codex", "--no-daemon"], "codex"),
        ("node", ["node", "--no-warnings", "/x/node_modules/@google/gemini-cli/bundle/index.js"], "gemini"),
        ("opencode.exe", [], "opencode"),
        ("node", ["node", "/x/node_modules/@github/copilot/npm-loader.js"], "copilot"),
        ("pi", ["pi"], "pi"),
        ("node", ["node", "server.js", "claude"], None),
        ("node", [], None),
        ("vim", ["vim", "claude"], None),
    ],
)
def test_the_foreground_cli_is_recognised(command, argv, name):
    assert recognise(command, argv) is RUNTIMES.get(name)


@pytest.mark.parametrize("argv", [["pi"], ["copilot", "svc"], ["node", "/home/me/pi.js"]])
def test_another_program_of_the_same_name_is_still_read_by_its_own_prompt(argv):
    view = View(Screen("3.14\n> ", argv[0], 2, 1, True, pid=os.getpid()), 80, False, "", "", ">")
    with mock.patch("postman.tmux.screen.foreground_job", lambda pid: Program(pid, argv, True)):
        reading, runtime = look(view, Patterns())
    assert (reading.state, runtime) == ("ready", None)


@pytest.mark.parametrize(
    ("cli", "file", "bindings", "sent"),
    [
        ("claude", ".claude/keybindings.json", "{broken", "\r"),
        ("claude", ".claude/keybindings.json", '{"bindings": [3]}', "\r"),
        (
            "claude",
            ".claude/keybindings.json",
            '{"bindings":[{"context":"Chat","bindings":{"enter":null}}]}',
            "",
        ),
        ("codex", ".codex/config.toml", "", "\t"),
        ("codex", ".codex/config.toml", 'tui.keymap.composer.queue = ["f5", "ctrl-q"]', "\x11"),
        ("codex", ".codex/config.toml", "tui.keymap.global.queue = []", "\r"),
        (
            "gemini",
            ".gemini/keybindings.json",
            '[{"command": "-input.submit", "key": "enter"}, // a "note"\n'
            '{"command": "input.submit", "key": "ctrl+enter"},]',
            "\x1b[13;5u",
        ),
        (
            "opencode",
            ".config/opencode/tui.jsonc",
            '{"keybinds": {"input_submit": "ctrl+d,alt+return"}}',
            "\x1b[13;3u",
        ),
        ("opencode", ".config/opencode/tui.json", '{"keybinds": {"input_submit": "<leader>s"}}', ""),
        ("pi", ".pi/agent/keybindings.json", '{"tui.input.submit": ["f5", "ctrl+s"]}', "\x13"),
        ("pi", ".pi/agent/keybindings.json", '{"tui.input.submit": 3}', "\r"),
    ],
)
def test_the_submit_key_is_the_users_own(tmp_path, cli, file, bindings, sent):
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text(bindings)
    assert RUNTIMES[cli].submit({"HOME": str(tmp_path)}) == sent


def test_codex_gets_no_key_during_a_turn_once_another_than_tab_queues():
    busy = Occupant(reading("codex/busy.txt"), RUNTIMES["codex"])
    assert is_clear(busy, urgent=True)
    (Path.home() / ".codex").mkdir()
    (Path.home() / ".codex/config.toml").write_text('tui.keymap.composer.queue = "enter"')
    assert not is_clear(busy, urgent=True)
