"""Running the team from a chat: alerts, commands, and permissions with buttons."""

import json
import re
import time
from contextlib import closing
from pathlib import Path

import pytest

from postman.address import Address
from postman.daemon import alerts, notify
from postman.doors import buttons, chat, commands, line
from postman.doors.chat import Conversation
from postman.doors.outbox import give_up
from postman.mail import messages, prune
from postman.office import permissions
from postman.problems import WORDINGS, Problem
from postman.run import approval
from postman.run.command import Command
from postman.store import journal, outbox, problems
from tests.doors.chats import Line, Slack, SlackSocket, Telegram
from tests.doors.serving import crash, drained, start, until

ASK = "permissions: {ask: human, deny_after: 10m}"
RULE = "approval: {approver: human, rules: [{match: 'touch *', mode: blocking}]}"


def hook(project, event, call, member="messenger"):
    (project.path / "call").write_text(json.dumps(call))
    with open(project.path / "call") as given:
        return project.spawn("hook", event, "--agent", "claude", "--as", member, stdin=given)


def asks(project, command, tool="Bash"):
    return hook(project, "PermissionRequest", {"tool_name": tool, "tool_input": {"command": command}})


def behaviour(asking):
    return json.loads(asking.communicate(timeout=120)[0])["hookSpecificOutput"]["decision"]["behavior"]


def told(service, words):
    def found():
        return [text for text in service.texts() + getattr(service, "toasts", []) if words in text]

    return until(found, lambda: f"{words!r} among {service.texts()}")


@pytest.mark.timeout(600)
@pytest.mark.parametrize("kind", [Slack, Line, Telegram])
def test_a_team_is_run_from_a_phone_though_the_daemon_is_killed_at_each_step(project, recorder, kind):
    phone = kind(recorder)
    door = phone.settings(f"admins: [{phone.ann}]", f"escalate_to: {phone.channel}", "alerts: true")
    project.draw(settings=f"{ASK}\ndoors:\n{door}")
    office = project.office()

    def kill_and_start():
        crash(project)
        start(project, *phone.ports)

    start(project, *phone.ports)
    phone.failures += [(503, {}, {"ok": False})] * 1000  # so that what is queued is still there at the kill
    phone.say("Fix the build", user=phone.bob)
    kill_and_start()
    until(lambda: outbox.queues(office.store)[1:], "the alert and the asker's notice to be queued")
    phone.say("!Status")
    kill_and_start()
    phone.failures.clear()
    told(phone, '"Fix the build" is stuck. It waits on messenger: no pane')
    assert "• Fix the build\n" in told(phone, "1 open request:")[0]
    drained(office)
    alert = "messenger has work waiting and no pane\nRun `postman up` (at the desk)"
    assert [text.removeprefix("[may be a repeat] ") for text in phone.texts()].count(alert) == 1
    assert [each.subject for each in messages.select(office.store, "1")] == ["Fix the build"]

    crash(project)
    asking = asks(project, "rm -rf build")
    until(lambda: permissions.waiting(office.paths), "the hook to wait")
    start(project, *phone.ports)
    card = until(lambda: phone.cards, "the card")[0]
    assert card.text.startswith("messenger asks to use Bash:\n\n    command: rm -rf build\n\n")
    kill_and_start()
    phone.press(card, "Allow", phone.stranger)
    phone.press(card, "Allow", phone.bob)
    told(phone, "only this chat's admins")
    assert permissions.waiting(office.paths)
    phone.press(card, "Allow", phone.ann)
    kill_and_start()
    assert behaviour(asking) == "allow"
    allowed = f"allowed by {phone.name}/{phone.ann}"
    assert until(lambda: phone.outcomes, "the outcome")[0].endswith(allowed)
    phone.press(card, "Deny", phone.ann)
    assert re.fullmatch(rf".*It is too late: \w+ was {allowed}", told(phone, "too late")[0])


def test_a_press_comes_by_socket_mode_and_runs_an_approved_command(project, recorder):
    slack = Slack(recorder)
    slack.secret_setting = "app_token_env: CHAT_SECRET"
    project.draw(settings=f"{RULE}\ndoors:\n{slack.settings('admins: [U1]')}")
    with closing(SlackSocket()) as link:
        slack.socket_url = link.url
        start(project)
        run = project.spawn("run", "--as", "worker", "--timeout", "5m", "--", "touch", "<a> b")
        [card] = until(lambda: link.connections and slack.cards, "the card")
        assert card.text.startswith("worker asks to run:\n\n    command: touch '<a> b'\n    folder: /")
        assert card.post["channel"] == "U1" and "<" not in card.post["text"]
        link.push({"type": "interactive", "envelope_id": "e", "payload": slack.pressing(card, "Allow", "U1")})
        assert run.wait(120) == 0 and (project.path / "<a> b").exists()
        assert until(lambda: slack.outcomes, "the outcome")[0].endswith("allowed (by slack/U1)")


class Desk:
    """A Telegram door without its network: user 1 is the admin, and 2 is heard."""

    def __init__(self, project):
        self.project, self.alerts = project, None
        self.draw()
        self.office = project.office().acting_as(Address("main", "postman"), "telegram")
        self.settings = chat.Settings("T", ["1", "2"], ["1"], "1", "", 60)

    def draw(self, door="telegram", more="admins: [1]"):
        self.door, setting = door, f"{{token_env: T, users: [1, 2], escalate_to: 1, {more}}}"
        self.project.draw(settings=f"{ASK}\n{RULE}\ndoors:\n  {door}: {setting}")

    def posts(self):
        store = self.office.store
        rows = store.rows("SELECT payload FROM outbox ORDER BY seq")
        store.run("DELETE FROM outbox")
        return [json.loads(payload)["text"] for (payload,) in rows]

    def say(self, text, user="1", at=0, key=""):
        key = key or str(time.monotonic_ns())
        conversation = Conversation("telegram", user, key, f"telegram/{user}", at=at)
        chat.receive(self.office, self.settings, conversation, text, key)
        return "".join(self.posts())

    def press(self, card, label):
        presser = Conversation("telegram", "", "", "telegram/1")
        return chat.press(self.office, self.settings, presser, card.buttons[label])

    def show(self):
        cards = []
        for card in buttons._due(self.office, "1"):
            cards.append(card)
            buttons._save(
                self.office, card.token, buttons._shown(card, lambda each: each._replace(anchor="7"))
            )
        return cards

    def look(self, *seconds, standing=None):
        """Look at the problems this long after now, and return what is posted."""
        self.alerts = self.alerts or alerts.Alerts(self.office, self.door)
        for later in seconds:
            found = {notify.identity(each): (each, 0) for each in standing or ()}
            self.alerts.tick(notify.alerts(self.office) if standing is None else found, time.time() + later)
        return self.posts()

    def wants_to_run(self, *argv):
        worker = self.project.office("worker")
        return approval.obtain_approval(worker, Command(argv, str(self.project.path)))

    def waits(self, command, tool="Bash"):
        asking = asks(self.project, command, tool)
        until(lambda: self.office.status().open, "the request")
        return asking


@pytest.fixture
def desk(project):
    return Desk(project)


EXITED = Problem.of("exited", "worker", team="main", where="")
FULL = Problem.of("context_full", "critic#2", team="review", member="critic#2")


def test_problems_that_arise_together_are_one_alert_told_once_and_each_has_an_end(desk):
    assert desk.look(0, standing=[EXITED]) + desk.look(1, 2, standing=[EXITED, FULL]) == []
    assert desk.look(4, 5, 100, standing=[EXITED, FULL]) == [
        "worker's agent has exited\n!restart worker starts it again\n\n"
        "[review] critic#2's context is full\n!restart review:critic#2 fresh starts it afresh"
    ]
    desk.alerts = None  # a new daemon, which has not yet found them all again
    assert desk.look(0, 10, standing=[FULL]) + desk.look(11, 20, standing=[EXITED, FULL]) == []
    assert desk.look(21, 25, 30, standing=[FULL]) == ["Over: worker's agent has exited"]
    assert desk.look(31, standing=[EXITED, FULL]) + desk.look(32, 40, standing=[FULL]) == []
    desk.draw(more="alerts: [exited]")
    assert desk.look(41, 50, standing=[FULL]) == []


@pytest.mark.parametrize(
    ("door", "setting", "heard"),
    [
        ("slack", "", []),
        ("line", "admins: [1]", []),
        ("telegram", "alerts: false", []),
        ("line", "alerts: [login, deadlock]", []),
        (
            "slack",
            "alerts: [exited]",
            ["worker's agent has exited\nStart it again with `postman up` (at the desk)"],
        ),
    ],
)
def test_only_the_kinds_that_were_asked_for_are_alerts(desk, door, setting, heard):
    desk.draw(door, setting)
    assert desk.look(0, 5, standing=[EXITED, Problem.of("chart", cause="a slip")]) == heard


def test_alerts_that_cannot_be_posted_do_not_raise_each_other_for_ever(desk, project):
    store, posted = desk.office.store, []
    desk.alerts = alerts.Alerts(desk.office, "telegram")
    chat.post(store, "telegram", "telegram/chat", "Hello")
    for later in range(0, 50, 5):
        for item in outbox.waiting(store, "telegram", "telegram/chat"):
            posted.append(item.payload["text"])
            give_up(desk.office, item, "chat not found")
        desk.alerts.tick(notify.alerts(desk.office), time.time() + later)
    assert len(posted) == 2 and "1 dead letter" in posted[1]
    project("send", "--as", "worker", "--to", "nobody", "-m", "Lost", code=3)
    assert "3 dead letters" in desk.look(60, 65)[0]


def test_a_door_that_comes_and_goes_is_one_alert(desk):
    down = [Problem.of("door_down", "telegram", "another program is polling this bot")]
    assert len(desk.look(0, 5, standing=down)) == 1
    assert desk.look(10, 40, standing=[]) + desk.look(41, 50, standing=down) == []
    assert desk.look(60, 170, standing=[]) == [] and desk.look(181, standing=[])[0].startswith("Over: ")


def test_a_permission_does_not_repeat_the_alert_of_other_mail(desk, project):
    project.office("messenger").send("human", "Done")
    assert "1 message for you" in desk.look(0, 5)[0]
    asking = desk.waits("ls")
    assert desk.look(10, 15) == []
    assert desk.say(f"!deny {desk.office.status().open[0].id}") and behaviour(asking) == "deny"


@pytest.mark.parametrize(("admins", "seen"), [("admins: [1]", "none"), ("", "secret")])
def test_an_agent_is_not_handed_the_token_that_could_reword_a_card(project, tmux, admins, seen):
    door = f"doors:\n  telegram: {{token_env: T, users: [1], {admins}}}"
    project.draw(settings=door, worker="command: echo ${T:-none} > seen")
    tmux.pane("worker", "env T=secret postman exec worker", cwd=project.path)
    written = project.path / "seen"
    assert until(lambda: written.exists() and written.read_text(), "the agent to start") == f"{seen}\n"


def test_a_late_press_in_line_leaves_the_person_in_their_thread(desk, recorder):
    phone, store = Line(recorder), desk.office.store
    desk.draw("line")
    office = desk.project.office().acting_as(Address("main", "postman"), "line")
    press = phone.event("", "1")
    press["events"][0] |= {"type": "postback", "postback": {"data": "allow m1 b1"}}
    for payload in (phone.event("Ship it", "1"), press, phone.event("Today", "1")):
        line.store_events(desk.settings, office, payload)
    first, second = messages.select(store, "1")
    assert "too late" in desk.posts()[0] and first.thread == second.thread


def test_a_wrong_kind_is_named_and_every_remedy_has_its_problem(desk, project):
    desk.draw(more="alerts: [exitted]")
    assert "did you mean exited?" in project("check").err
    assert commands.REMEDIES.keys() <= WORDINGS.keys() and chat.QUIET <= chat.KINDS


def test_an_asker_hears_when_a_job_is_stuck_and_when_it_moves_again(desk, project):
    desk.say("Ship it", user="2")
    project("pop", "--as", "messenger")
    part = project.office("messenger").send("orchestrator", "Build", reply_required=True).ids[0]
    project("reply", part, "--as", "orchestrator", "--blocked", "-m", "no key")
    [stuck] = desk.look(0, 5, 10, standing=[])
    assert stuck == f'"Ship it" is stuck. It waits on orchestrator, who is blocked on {part}: no key'
    project("reply", part, "--as", "orchestrator", "-m", "Built")
    assert desk.look(11, 15, standing=[]) == ['"Ship it" is moving again.']


@pytest.mark.parametrize(
    "text",
    [
        "!status",
        "!Status",
        "/status",
        "! status.",
        "！ＳＴＡＴＵＳ",
        " `!status` ",
        "!status?",
        "！\u3000status。",
    ],
)
def test_a_command_is_taken_as_a_phone_types_it(text):
    assert commands.read(text) == ("status", [], False)


@pytest.mark.parametrize(
    "text",
    [
        "status",
        "/usr/bin/x fails",
        "!important: ship",
        "> !pause",
        "/reports are empty",
        "/release",
        "!deploy prod",
        "/rebase main",
        "!export",
        "!retry",
    ],
)
def test_a_task_is_not_taken_for_a_command(text):
    assert commands.read(text) is None


def test_commands_are_for_admins_run_once_and_never_become_mail(desk, project):
    assert desk.say("!pause", user="2") == chat.NOT_ADMIN
    assert desk.say("!pause", user="3") == ""
    assert desk.say("!puase") == "Nothing was done. Did you mean !pause [NODE]?"
    assert desk.say("!dney m1 not that one") == "Nothing was done. Did you mean !deny ID [WORDS]?"
    assert desk.say("!pause @").startswith("Not done: ")
    assert desk.say("!restart") == "Nothing was done. Write !restart NODE [fresh]"
    assert "written 2h ago" in desk.say("!pause", at=time.time() - 7300)
    assert desk.say("!resume") == "Nothing was paused."
    assert desk.say("!Pause Worker", key="once") == "Paused worker.\n!resume worker goes on."
    assert desk.say("/resume") == "Resumed worker."
    assert desk.say("!Pause Worker", key="once") == "" and "worker: paused" not in desk.say("!status")
    assert desk.say("!peek worker").startswith("Not done: worker has no pane")
    assert desk.say("!restart worker —fresh").startswith("Not done: worker has no pane")
    assert all(f"!{name}" in desk.say("!help") for name in commands.COMMANDS)
    assert not messages.select(desk.office.store, "1")
    did = [(each.by.address.node, each.event) for each in journal.events_after(desk.office.store, 0)]
    assert {("telegram/2", "command_refused"), ("telegram/1", "command"), ("telegram/1", "paused")} <= set(
        did
    )

    id = project.office("orchestrator").send("worker", "Build", reply_required=True).ids[0]
    assert desk.say(f"!cancel {id.capitalize()}") == f"Cancelled {id}." and not desk.office.status().open
    desk.settings = desk.settings._replace(admins=[])
    assert desk.say("!status") == "" and desk.office.status().open[0].subject == "!status"


def test_the_place_of_a_command_is_pruned_and_that_of_an_open_request_is_kept(desk):
    store = desk.office.store
    desk.say("!help")
    desk.say("Ship it", user="2")
    prune.prune(store, desk.office.actor, store.now() + 1)
    assert store.rows("SELECT who FROM conversations") == [("telegram/2",)]


def test_the_report_gives_each_job_with_its_answer_or_its_cause(desk, project):
    done, _ = (project.office("human").send("worker", job, reply_required=True).ids[0] for job in "AB")
    project("reply", done, "--as", "worker", "-m", "All green\n\nDetails")
    project("pause")
    said = desk.say("!report 2h")
    assert said.startswith("Team main, the last 2h\n") and "2 jobs:\n\n• B\n" in said
    assert "\nwaits on worker: paused\n" in said
    assert re.search(rf"• A\n{done} · answered · \w+\nAll green\n\n", said)
    assert "is not a duration" in desk.say("!report soon")


def test_a_screen_loses_its_frames_and_padding():
    assert commands.narrowed("╭────╮\n│ > hi        there │\n\n╰────╯\n") == "> hi  there"


def test_a_card_shows_the_hooks_call_whatever_the_store_says_and_raises_no_alert(desk):
    asking = desk.waits("rm -rf \u202ebuild")
    [id] = [each.id for each in desk.office.status().open]
    assert "has not been shown" in desk.say(f"!approve {id}")
    assert not any("permission" in text or "for you" in text for text in desk.look(0, 5))
    store = desk.office.store
    store.run("UPDATE messages SET subject = 'ls'")
    store.run("INSERT INTO approvals SELECT seq, ?, 60, '' FROM messages", Command(["ls"], "/").to_json())
    [card] = desk.show()
    assert card.call == "messenger asks to use Bash:\n\n    command: rm -rf \\u202ebuild"
    assert desk.say(f"!approve {id}") == f"{id}: allowed by telegram/1" and behaviour(asking) == "allow"


def test_a_call_that_is_too_long_to_show_can_only_be_denied(desk):
    asking = desk.waits("echo " + "🤖" * 1600)
    [card] = desk.show()
    assert list(card.buttons) == ["Deny"] and "too long" in card.text
    assert "cannot be allowed" in desk.press(card._replace(allowable=True), "Allow")
    assert "cannot be allowed" in desk.say(f"!approve {card.id}")
    assert desk.say(f"!deny {card.id} Not that") and behaviour(asking) == "deny"
    assert permissions.get(desk.office.paths, card.id).comment == "Not that"


def test_a_button_approves_only_the_command_that_it_stood_beside(desk):
    desk.wants_to_run("touch", "a")
    assert not any("for you" in text for text in desk.look(0, 5))
    [first] = desk.show()
    store = desk.office.store
    store.run("UPDATE approvals SET command = ?", Command(["touch", "b"], str(desk.project.path)).to_json())
    assert "changed in the store" in desk.press(first, "Allow")
    ended, second = desk.show()
    assert "changed in the store" in ended.text and not ended.buttons and "touch b" in second.text
    assert "too late" in desk.press(first, "Allow") and not desk.wants_to_run("touch", "b").may_run
    assert desk.press(second, "Allow") == "" and desk.wants_to_run("touch", "b").may_run
    assert "too late" in desk.press(second, "Allow")


def test_a_waiting_run_does_not_take_the_approval_of_another_command(desk, project):
    run = project.spawn("run", "--as", "worker", "--timeout", "5m", "--", "touch", "harm")
    until(lambda: buttons.approvals(desk.office), "the request")
    desk.office.store.run("UPDATE approvals SET command = ?", Command(["ls"], "/").to_json())
    assert desk.press(desk.show()[0], "Allow") == ""
    assert run.wait(120) == 125 and not (project.path / "harm").exists()


def test_the_ntfy_recipe_pushes_a_problem_as_it_is_worded(project, recorder, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/phone.md").read_text()
    ntfy = recorder()
    monkeypatch.setenv("NTFY_URL", f"{ntfy.url}/topic")
    project.draw(settings=re.search(r"```yaml\n(notify:.*?)```", page, re.S)[1])
    start(project)
    odd = Problem.of("drop_file", "@postman.md", 'has $(touch x) "秘密"')
    problems.report(project.office().store, "store", [odd])
    [push] = until(lambda: ntfy.seen, "the push")
    assert (push.path, push.body.decode(), push.headers["Title"]) == ("/topic", odd.message, "postman")
