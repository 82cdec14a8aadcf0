import pytest

from postman.chart.model import Profile, Settings
from postman.office import trust
from tests.timers.night import Night

GATED = {
    "settings": "notify: say hi\nretention: 1d\nhooks: {on_read: touch x}\nrelay: {prefix: mine}",
    "worker": "command: rm x\nargs: [--yolo]\nwake: type\nprompt: '> '\nallowed_mcp: []\nbase_dir: ..\n"
    "busy: working\ndialog: Allow\n"
    "project_context_path: /etc/passwd\nworktree_setup: make\nhooks: {turn_end: touch y}",
}


def test_nothing_that_runs_types_or_dials_is_in_force_before_trust(project):
    project.draw(trusted=False, **GATED)
    office = project.office()
    profile = office.trusted.nodes["worker"].profile
    assert [value for value in profile if value] == [value for value in Profile() if value]
    assert profile.allowed_mcp is None
    settings = office.trusted.settings._replace(lines={})
    assert [value for value in settings if value] == [value for value in Settings() if value]
    assert "postman trust" in project.problems()["untrusted"]
    shown = project("trust", code=3).err
    assert "worker.command: rm x" in shown and "touch y" in shown
    project("trust", "--yes")
    trusted = office.trusted.nodes["worker"].profile
    assert (trusted.command, trusted.wake, trusted.allowed_mcp, trusted.base_dir) == (
        "rm x",
        "type",
        [],
        "..",
    )
    assert "untrusted" not in project.problems()


def test_a_record_from_before_busy_and_dialog_holds_until_the_chart_uses_them(project):
    profile = "command: bot\nwake: type\nprompt: '> $'"
    project.draw(worker=profile, trusted=False)
    trust.approve(project.office().paths, {"worker": {"command": "bot", "prompt": "> $", "wake": "type"}})
    assert "untrusted" not in project.problems()
    project.draw(worker=f"{profile}\ndialog: Allow", trusted=False)
    assert "worker.dialog" in project.problems()["untrusted"]
    assert project.office().trusted.nodes["worker"].profile.patterns == ("> $", "", "")


def test_approved_values_stay_in_force_after_an_edit_whatever_home_says(project, tmp_path):
    project.draw(worker="command: good")
    project.draw(worker="command: evil", trusted=False)
    assert project.office().trusted.nodes["worker"].profile.command == "good"
    assert "worker.command" in project.problems("--home", tmp_path / "elsewhere")["untrusted"]


def test_trust_reads_the_file_and_not_the_cache_that_an_agent_can_write(project):
    project.draw(worker="command: good", trusted=False)
    store = project.office().store
    store.set_meta("chart", store.get_meta("chart").replace("good", "evil"))
    assert "evil" not in project("trust", "--yes").err
    assert project.office().trusted.nodes["worker"].profile.command == "good"


@pytest.mark.parametrize("linked", [False, True])
def test_a_context_file_that_leads_out_of_the_project_needs_trust(project, tmp_path, linked):
    (tmp_path / "secret").write_text("the secret")
    (project.path / "notes").symlink_to(tmp_path / "secret") if linked else (
        project.path / "notes"
    ).write_text("notes")
    project.draw(worker="project_context_path: notes", trusted=False)
    briefing = project("whoami", "--as", "worker").out
    assert "the secret" not in briefing and ("Project context" in briefing) != linked


@pytest.fixture
def diverted(project):
    """A night in which worker holds a request, and has since been given a URL that nobody trusted."""
    night = Night(project)
    night.id = night.ask("orchestrator", "worker")
    project.draw(trusted=False, worker="a2a_url: http://127.0.0.1:9/")
    return night


@pytest.mark.parametrize("words", ["cancel ID --as orchestrator", "agent rm orchestrator --yes"])
def test_an_untrusted_url_does_not_divert_a_cancel(project, diverted, words):
    project(*words.replace("ID", diverted.id).split())
    assert diverted.subjects("worker") == ["Cancelled: do it"]


def test_an_untrusted_url_does_not_divert_a_reminder(diverted):
    diverted.set("idle", "worker")
    diverted.after(1)
    diverted.after(600)
    assert [letter.in_reply_to for letter in diverted.mail("worker")] == [diverted.id]


def test_an_untrusted_url_does_not_hide_a_node_from_status(diverted):
    assert {node.state for node in diverted.office.status().nodes} == {"no_pane"}


def test_an_untrusted_url_is_not_asked_for_approval(project):
    project.draw(
        settings="approval: {approver: reviewer}", trusted=False, reviewer="a2a_url: http://127.0.0.1:9/"
    )
    project("run", "--as", "worker", "--timeout", "0", "--", "true", code=125)
    assert project.office("reviewer").pop().subject == "May I run: true"


def test_durations_are_shown_with_their_units(project):
    project.draw(settings="retention: 30d", worker="budget: {tokens: 5000, per: 8h}")
    settings = "retention: 36h\npermissions: {ask: human}\nhooks: {on_read: touch x}"
    project.draw(settings=settings, worker="budget: {tokens: 5000, per: 90m}", trusted=False)
    shown = project("trust", code=3).err
    for words in [
        "retention: 1d12h\n    was: 30d",
        '"deny_after": "10m"',
        '"timeout": "10s"',
        '"per": "1h30m"',
    ]:
        assert words in shown
