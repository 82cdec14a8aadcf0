from pathlib import Path

import pytest


@pytest.fixture
def state(tmp_path):
    """Write one file as tmux-a2a-postman would, in its usual folder."""
    root = Path.home() / ".local/state/tmux-a2a-postman"

    def write(place, name, sender, to, body, second=0, session="proj", **params):
        params = {"from": sender, "to": to, "messageId": f"{name.partition('-dl-')[0]}.md"} | params
        params = {"timestamp": f"2026-01-31T09:00:{second:02}Z", "tmuxSession": session} | params
        params |= {"replyPolicy": "required" if "input_request_id" in params else "none"}
        boundary = f"<!-- tmux-a2a-postman:sender-body-boundary:{params['messageId']} -->"
        front = "".join(f"  {key}: {value}\n" for key, value in params.items())
        file = root / "context" / session / place / f"{name}.md"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(
            f"---\nparams:\n{front}---\n\nRole\n\n{boundary}\n\nFooter\n\n{boundary}\n---\n\n{body}"
        )
        return file

    write.root = root
    return write


@pytest.fixture
def history(state):
    # The answer has the request's second, and sorts before it.
    state("read", "b", "orchestrator", "worker", "First task", input_request_id="ireq_1")
    state("read", "a", "worker", "orchestrator", "DONE", fills_input_request_id="ireq_1")
    state("inbox/worker", "c", "orchestrator", "worker", " Second\n---\ntask\n", 5, input_request_id="ireq_2")
    state("read", "d", "worker", "reviewer", "To the wrong node", 6, fills_input_request_id="ireq_2")
    state(
        "dead-letter",
        "e-dl-unknown-recipient",
        "orchestrator",
        "reviewer",
        "Lost",
        7,
        input_request_id="ireq_3",
    )
    return state


def snapshot(root):
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in root.rglob("*")}


def test_history_arrives_once_and_its_folder_is_untouched(project, history):
    before = snapshot(history.root)
    assert project("import").out == "imported 5 messages: 3 read, 1 unread, 1 dead letter; 1 open request\n"
    again = project.json("import", history.root / "context/proj")
    assert (again["imported"], again["already_imported"]) == (0, 5)
    assert snapshot(history.root) == before
    (dead,) = project.json("dead", "list")["dead_letters"]
    assert (dead["body"], dead["to"], dead["at"]) == ("Lost", "reviewer", "2026-01-31T09:00:07Z")
    assert "unknown recipient" in dead["reason"]
    letter = project.json("pop", "--as", "worker")
    assert (letter["body"], letter["sent_at"]) == (" Second\n---\ntask\n", "2026-01-31T09:00:05Z")


@pytest.mark.parametrize("former", ["c.md", "ireq_2"])
@pytest.mark.parametrize("theirs", [True, False])
def test_an_open_request_is_answered_by_its_old_id(project, old, history, former, theirs):
    project("import")
    assert project.json("show", "a.md")["kind"] == "answer"
    if theirs:
        old(
            "worker", "send-heredoc", "--to", "orchestrator", "--fills-input-request-id", former, stdin="Done"
        )
    else:
        project("reply", former, "--as", "worker", "-m", "Done")
    assert project.json("status")["open_count"] == 0
    assert project.json("pop", "--as", "orchestrator")["body"] == "Done"


def test_its_command_shows_imported_mail_under_the_old_ids(project, old, history):
    project("import")
    popped = old("worker", "pop").json
    assert (popped["message_id"], popped["input_request_id"]) == ("c.md", "ireq_2")
    assert "--fills-input-request-id ireq_2 --reply-to c.md" in Path(popped["markdown_path"]).read_text()


def test_a_second_import_catches_up(project, history):
    project("import")
    (history.root / "context/proj/inbox/worker/c.md").rename(history.root / "context/proj/read/c.md")
    history("read", "f", "worker", "orchestrator", "DONE", 9, replyTo="c.md")
    assert project.json("import")["imported"] == 1
    assert project.json("status")["open_count"] == 0
    assert project.json("pop", "--as", "worker") == {"status": "empty"}


def test_each_file_that_cannot_be_read_is_named(project, history):
    bad = [
        history("read", "no-time", "a", "b", "x", timestamp="yesterday"),
        history("read", "no-sender", "../a", "b", "x"),
        history("read", "no-body", "a", "b", ""),
        history("read", "torn", "a", "b", "x"),
        history.root / "context/proj/read/gone.md",
    ]
    bad[3].write_text("---\nparams:\n  from: a")
    bad[4].symlink_to("nowhere")
    result = project("import", "--json")
    assert result.json["imported"] == 5
    assert {each["file"] for each in result.json["unreadable"]} == set(map(str, bad))
    assert all(file.name in result.err for file in bad)


def test_a_project_takes_one_session_and_a_user_level_chart_takes_all(project, history):
    history(
        "inbox/worker", "x", "proj:orchestrator", "worker", "Across", session="Lab", input_request_id="ireq_9"
    )
    assert "--session: Lab, proj" in project("import", code=2).err
    assert project.json("import", "--session", "proj")["imported"] == 5
    user_level = Path.home() / ".config/tmux-a2a-postman/postman.md"
    user_level.parent.mkdir(parents=True)
    user_level.write_text(project.chart.read_text())
    assert project.json("import", "--config", user_level)["imported"] == 6
    letter = project.json("pop", "--config", user_level, "--as", "lab:worker")
    assert (letter["from"], letter["body"]) == ("proj:orchestrator", "Across")


def test_mail_is_looked_for_in_base_dir(project, history):
    history.root.rename(Path.home() / "moved")
    (project.path / "postman.toml").write_text('[postman]\nbase_dir = "~/moved"\n')
    assert project.json("import")["imported"] == 5


def test_a_folder_without_mail_is_refused(project):
    assert "holds no mail" in project("import", project.path, code=2).err
