"""A host's name, where nodes live, and faults in the front matter."""

import pytest

from tests.hosts.network import EDGES, PROFILES

RELAY = "relay:\n  url: nats://ADDRESS"


@pytest.fixture
def draft(network, project):
    """Draws a chart that is not trusted. Even so, the only address in it is this test's own."""

    def draw(settings=RELAY, **profiles):
        settings = settings.replace("ADDRESS", network.url.removeprefix("nats://"))
        project.draw(EDGES, settings, trusted=False, **PROFILES | profiles)

    return draw


def test_a_machine_that_is_none_of_the_hosts_says_so_and_sends_nothing(project, draft):
    draft()
    assert "postman host NAME" in project("send", "--as", "boss", "--to", "worker", "-m", "hi", code=2).err
    assert "postman host NAME" in project.problems()["unknown_host"]
    assert "builder, gpu, laptop" in project("host", "desktop", code=2).err
    assert project.json("host", "Laptop") == {"host": "laptop", "nodes": ["boss", "clerk"]}


def test_the_daemon_writes_its_name_down_for_shells_that_lack_it(network, project, monkeypatch):
    """`network` comes first, so that its port outlasts the daemon."""
    project.draw(EDGES, f"relay:\n  url: {network.url}", **PROFILES)
    monkeypatch.setenv("POSTMAN_HOST", "builder")
    project.start_daemon()
    monkeypatch.delenv("POSTMAN_HOST")
    assert project.json("host")["host"] == "builder"
    assert "postman stop" in project("host", "gpu", code=2).err


def test_a_host_cannot_take_the_name_of_one_that_its_outbox_waits_for(laptop):
    laptop.send("boss", "worker", "hi")
    assert "holds mail for builder" in laptop("host", "builder", code=2).err


@pytest.mark.parametrize("verb", [("send", "--to", "boss", "-m", "hi"), ("pop",), ("inbox",)])
def test_a_node_sends_and_reads_only_on_its_own_host(laptop, verb):
    assert "worker lives on builder" in laptop(*verb, "--as", "worker", code=3).err


def test_an_agent_behind_a_url_lacks_no_pane_on_any_host(laptop, builder):
    for host in (laptop, builder):
        host.redraw(scribe=f"host: builder\na2a_url: {host.url.replace('nats:', 'http:')}")
        assert {node["name"]: node["state"] for node in host.json("status")["nodes"]}["scribe"] == "outside"


def test_mail_for_another_host_waits_in_the_outbox_before_the_relay_is_trusted(project, draft):
    draft()
    project("host", "laptop")
    project("send", "--as", "boss", "--to", "worker", "-m", "hi")
    assert project.json("status")["outbox"] == [{"door": "relay", "to": "builder", "queued": 1}]


def test_without_relay_every_node_is_on_this_machine(project):
    project.draw(EDGES, **PROFILES)
    project("send", "--as", "boss", "--to", "worker", "-m", "hi")
    assert project.json("pop", "--as", "worker")["body"] == "hi" and project.json("status")["hosts"] == []


@pytest.mark.parametrize(
    ("settings", "profiles", "cause"),
    [
        ("relay:\n  prefix: shop", {}, "has no `url`"),
        ("relay:", {}, "has no `url`"),
        ("relay:\n  url: http://ADDRESS", {}, "must be like nats://"),
        ("relay:\n  url: nats://127.0.0.1:port", {}, "must be like nats://"),
        ("relay:\n  url: nats://me:hunter2@ADDRESS", {}, "POSTMAN_RELAY_PASSWORD"),
        (f"{RELAY}\n  prefix: a.b", {}, "`prefix`"),
        (RELAY, {"worker": "host: build.example.org"}, "the `host` of `worker`"),
        (RELAY, {"boss": "count: 1"}, "give `boss` a `host`"),
    ],
)
def test_check_names_what_is_wrong(project, draft, settings, profiles, cause):
    draft(settings, **profiles)
    said = project("check", code=2).err
    assert cause in said and "hunter2" not in said
