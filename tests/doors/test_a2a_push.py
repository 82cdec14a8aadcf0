import pytest

from postman.doors.a2a.push import allowed
from tests.doors import serving
from tests.doors.serving import drained, until


def states(webhook):
    return [each.json["task"]["status"]["state"].removeprefix("TASK_STATE_") for each in webhook.seen]


def hooked(doors, url, **config):
    return doors.task(configuration={"taskPushNotificationConfig": {"url": url, **config}})


@pytest.mark.parametrize(
    "url, expected",
    [
        ("https://hooks.test/in", True),
        ("https://HOOKS.test:443/in/a?b=c", True),
        ("https://hooks.test/inner", False),
        ("https://hooks.test/in/../admin", False),
        ("https://hooks.test/in/%2e%2e/admin", False),
        ("http://hooks.test/in", False),
        ("https://hooks.test:8443/in", False),
        ("https://hooks.test.other.test/in", False),
        ("https://hooks.test@other.test/in", False),
        ("https://other.test\\@hooks.test/in", False),
        ("https://hooks.test:x/in", False),
        ("", False),
    ],
)
def test_a_webhook_must_be_under_a_listed_url(url, expected):
    assert allowed(url, ["https://hooks.test/in/"]) == expected


def test_changes_are_pushed_in_order_through_faults_and_a_crash(doors, project, recorder):
    webhook = recorder(lambda seen: 503)
    doors.draw(a2a=f"push: ['{webhook.url}']").start_daemon()
    credentials = {"scheme": "Bearer", "credentials": "hook-secret"}
    id = hooked(doors, f"{webhook.url}/path-secret", token="hook-token", authentication=credentials)["id"]
    doors.take()
    until(lambda: "HTTP 503" in project.problems().get("outbox", ""), "status to show the fault")
    serving.crash(project)
    project.office("messenger").reply(id, "Done")
    assert project.json("status")["outbox"][0]["queued"] == 2  # written with the mail, by another process
    shown = project("status").out + project("log", "--json").out + (project.home / "daemon.log").read_text()
    assert "secret" not in shown and "hook-token" not in shown
    webhook.seen.clear()
    webhook.answer = lambda seen: 200
    doors.start_daemon()
    drained(project.office())
    assert states(webhook)[-2:] == ["WORKING", "COMPLETED"] and states(webhook).count("COMPLETED") == 1
    last = webhook.seen[-1]
    assert last.json["task"]["artifacts"][0]["parts"] == [{"text": "Done"}]
    assert last.headers["Authorization"] == "Bearer hook-secret"
    assert last.headers["X-A2A-Notification-Token"] == "hook-token"


def test_an_unlisted_url_is_refused_and_a_redirect_is_not_followed(doors, project, recorder):
    elsewhere = recorder()
    webhook = recorder(lambda seen: (307, {"Location": elsewhere.url}, {}))
    doors.draw(a2a=f"push: ['{webhook.url}']").serve("a2a")
    assert "allow-list" in hooked(doors, elsewhere.url)["message"]
    assert project.json("status")["open_count"] == 0
    project.office("messenger").reply(hooked(doors, webhook.url)["id"], "Done")
    (dead,) = until(lambda: project.json("dead", "list")["dead_letters"], "a dead letter")
    assert "HTTP 307" in dead["reason"] and not elsewhere.seen
    webhook.answer = lambda seen: 200
    project("dead", "retry", dead["id"], "--as", "human")
    until(lambda: states(webhook) == ["COMPLETED"] * 2, "the push to be sent again")


def test_a_url_written_into_the_store_is_not_dialled(doors, project, recorder):
    webhook, planted = recorder(), recorder()
    doors.draw(a2a=f"push: ['{webhook.url}']").serve("a2a")
    hooked(doors, webhook.url)
    project.office().store.run("UPDATE webhooks SET config = replace(config, ?, ?)", webhook.url, planted.url)
    doors.take()
    (dead,) = until(lambda: project.json("dead", "list")["dead_letters"], "a dead letter")
    assert "allow-list" in dead["reason"] and not planted.seen


def test_configs_are_kept_listed_and_deleted_and_an_old_client_is_pushed_its_own_format(doors, recorder):
    webhook = recorder()
    doors.draw(a2a=f"push: ['{webhook.url}']").serve("a2a")
    id = doors.task()["id"]
    config = {"taskId": id, "id": "c1", "url": f"{webhook.url}/deleted"}
    assert doors.rpc("CreateTaskPushNotificationConfig", config) == config
    assert doors.rpc("GetTaskPushNotificationConfig", config) == config
    assert doors.rpc("ListTaskPushNotificationConfigs", {"taskId": id})["configs"] == [config]
    assert not any(doors.rpc("DeleteTaskPushNotificationConfig", config) for _ in range(2))
    assert doors.rpc("GetTaskPushNotificationConfig", config)["code"] == -32001
    old = {"taskId": id, "pushNotificationConfig": {"url": f"{webhook.url}/old"}}
    doors.rpc("tasks/pushNotificationConfig/set", old, version="")
    found = doors.rpc("tasks/pushNotificationConfig/get", {"id": id}, version="")
    assert found["pushNotificationConfig"]["url"] == f"{webhook.url}/old"
    doors.answer()
    until(lambda: len(webhook.seen) == 2, "two pushes")
    seen = [(each.path, each.json["kind"], each.json["status"]["state"]) for each in webhook.seen]
    assert seen == [("/old", "task", "working"), ("/old", "task", "completed")]


def test_a_webhook_with_no_id_replaces_no_other(doors, project, recorder):
    webhook = recorder()
    doors.draw(a2a=f"push: ['{webhook.url}']").serve("a2a")
    id = doors.task()["id"]
    for path in ("/a", "/b", "/a"):
        doors.rpc("CreateTaskPushNotificationConfig", {"taskId": id, "url": webhook.url + path})
    assert doors.rpc("DeleteTaskPushNotificationConfig", {"taskId": id})["code"] == -32602
    project.office("messenger").reply(id, "Done")
    drained(project.office())
    assert sorted(each.path for each in webhook.seen) == ["/a", "/b"]


def test_replies_that_beat_a_messages_webhook_are_pushed_like_any_other(doors, project, recorder):
    webhook = recorder()
    doors.draw(a2a=f"push: ['{webhook.url}']").serve("a2a")
    messenger = project.office("messenger")
    id = doors.task(messageId="once")["id"]
    messenger.reply(id, "BLOCKED: no key")
    messenger.reply(id, "Found it", progress=True)
    messenger.reply(id, "Done")
    doors.task(messageId="once", configuration={"taskPushNotificationConfig": {"url": webhook.url}})
    drained(messenger)
    assert states(webhook) == ["INPUT_REQUIRED", "WORKING", "COMPLETED"]


def test_a_new_token_loses_no_waiting_push_and_a_retry_hears_the_end_again(doors, project, recorder):
    webhook = recorder(lambda seen: 200 if seen.headers["X-A2A-Notification-Token"] == "new" else 503)
    doors.draw(a2a=f"push: ['{webhook.url}']").serve("a2a")

    def send(token):
        config = {"taskPushNotificationConfig": {"url": webhook.url, "token": token}}
        return doors.task(messageId="one", configuration=config)["id"]

    id = send("old")
    project.office("messenger").reply(id, "Done")
    doors.rpc("CreateTaskPushNotificationConfig", {"taskId": id, "url": webhook.url, "token": "new"})
    drained(project.office())
    assert (states(webhook)[-1], webhook.seen[-1].headers["X-A2A-Notification-Token"]) == ("COMPLETED", "new")
    webhook.seen.clear()
    assert send("new") == id
    until(lambda: states(webhook) == ["COMPLETED"], "the end to be pushed again")
