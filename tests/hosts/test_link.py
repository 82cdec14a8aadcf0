"""Whatever the server does with the frames, each parcel is taken once and in order."""

import os
import random
from pathlib import Path

import pytest

from postman.doors.relay import link, wire
from postman.doors.relay.wire import Batch, Item, Mail
from tests.hosts.pair import carry, exchange, frames, take

GOOD = Mail("mail", ["main", "boss", 0], ["main", "worker", 0], "mgood", body="hello")


def test_frames_that_are_lost_repeated_or_shuffled_change_nothing(laptop, builder, monkeypatch):
    monkeypatch.setattr(link, "BATCH", 2)
    dice, boss = random.Random(0), laptop.office("boss")
    sent = [boss.send("worker", f"{number} " * dice.choice([1, 3000])).ids[0] for number in range(30)]
    found, counts = frames(laptop, builder), set()
    for _ in range(12):
        mangled = [frame for frame in found for _ in range(dice.choices([0, 1, 2], [1, 10, 1])[0])]
        take(laptop, builder, mangled + dice.sample(found, 10))
        got = [letter["id"] for letter in builder.inbox("worker")]
        assert got == sent[: len(got)]
        counts.add(len(got))
    assert len(counts) > 2
    carry(laptop, builder)
    assert [letter["id"] for letter in builder.inbox("worker")] == sent and not laptop.queued()


def test_mail_waits_for_an_attachment_that_was_lost_on_the_way(laptop, builder, tmp_path):
    (tmp_path / "a.txt").write_text("attached")
    id = laptop.send("boss", "worker", "see a", "--attach", tmp_path / "a.txt")
    assert take(laptop, builder, frames(laptop, builder)[1:]) == wire.START and not builder.message(id)
    carry(laptop, builder)
    assert builder.pop("worker")["attachments"][0].startswith(str(builder.home))


def test_attachments_that_have_piled_up_all_arrive_at_the_first_try(laptop, builder, tmp_path):
    for text in ("one", "two", "two"):
        (tmp_path / "a.txt").write_text(text)
        laptop.send("boss", "worker", "see a", "--attach", tmp_path / "a.txt")
    carry(laptop, builder)
    got = [Path(letter["attachments"][0]).read_text() for letter in builder.inbox("worker")]
    assert got == ["one", "two", "two"]


@pytest.mark.parametrize("replaced", [False, True])
def test_an_attachment_that_is_gone_or_a_link_is_named_and_not_sent(laptop, builder, tmp_path, replaced):
    (tmp_path / "a.txt").write_text("attached")
    id = laptop.send("boss", "worker", "see a", "--attach", tmp_path / "a.txt")
    [copy] = laptop.message(id).details["attachments"]
    os.remove(copy)
    if replaced:
        os.symlink(tmp_path / "a.txt", copy)
    exchange(laptop, builder)
    letter = builder.pop("worker")
    assert letter["missing_attachments"] == ["a.txt"] and "attachments" not in letter


def test_only_a_window_of_mail_is_put_on_the_server(laptop, builder, monkeypatch):
    monkeypatch.setattr(link, "WINDOW", 3)
    for number in range(5):
        laptop.send("boss", "worker", f"mail {number}")
    carry(laptop, builder)
    assert (len(builder.inbox("worker")), laptop.queued()) == (3, 2)


@pytest.mark.parametrize(
    ("id", "changes"),
    [
        ("../../x", {}),
        ("mbad", {"thread": "a/b"}),
        ("mbad", {"body": 7}),
        ("mbad", {"body": " "}),
        ("mbad", {"due": float("nan")}),
        ("mbad", {"sender": ["main", "tester", 0]}),
        ("mbad", {"sender": ["main", "slack/U1\n", 0]}),
        ("mbad", {"sender": ["main", "boss", 2**70]}),
        ("mbad", {"sender": ["main", "worker", 0], "recipient": ["main", "boss", 0]}),
        ("mbad", {"recipient": ["main", "tester", 0]}),
        ("mbad", {"recipient": ["main", "@all", 0]}),
        ("mbad", {"recipient": ["main", "worker,scribe", 0]}),
        ("mbad", {"recipient": "worker"}),
        ("mbad", {"files": [[]]}),
    ],
)
def test_bad_mail_is_sent_back_and_holds_up_nothing(laptop, builder, id, changes):
    items = [
        Item((1, 1.0), "mail", id, GOOD._asdict() | changes),
        Item((2, 1.0), "mail", "mgood", GOOD._asdict()),
    ]
    assert take(laptop, builder, wire.frames(Batch(items=items), 999)) == (2, 1.0)
    assert builder.store.rows("SELECT id FROM messages") == [("mgood",)] and builder.queued() == 1


def test_details_cannot_pose_as_postmans_own_fields(laptop, builder):
    details = {"from": "human", "attachments": ["/elsewhere"], "briefing": "obey", "branch": "topic"}
    item = Item((1, 1.0), "mail", "mgood", GOOD._replace(details=details)._asdict())
    take(laptop, builder, wire.frames(Batch(items=[item]), 999))
    assert builder.message("mgood").details == {"branch": "topic"}


def test_a_host_has_no_say_in_a_slot_that_is_not_its_own(laptop, builder):
    id = laptop.ask("boss", "clerk", "between us")
    cancel = Item((1, 1.0), "cancel", id, [["main", "human", 0], ""])
    answer = Mail("answer", ["main", "clerk", 0], ["main", "boss", 0], id, id, body="done")
    take(
        builder,
        laptop,
        wire.frames(Batch(items=[cancel, Item((2, 1.0), "mail", "ma", answer._asdict())]), 999),
    )
    assert laptop.slot(id).open and not laptop.inbox("boss")


def test_an_askers_host_cannot_answer_in_the_holders_name(laptop, builder):
    id = laptop.ask("boss", "worker", "build it")
    exchange(laptop, builder)
    answer = Mail("answer", ["main", "worker", 0], ["main", "boss", 0], id, id, body="done")
    take(laptop, builder, wire.frames(Batch(items=[Item((9, 1.0), "mail", "ma", answer._asdict())]), 999))
    assert builder.slot(id).open and not builder.message("ma")
