import pytest

from postman import BadInput
from postman.daemon import drop
from postman.mail import slots
from postman.office.send import send_draft
from postman.text import NEVER, amount, exact_span, seconds, time_limit

READ = {
    "90": 90,
    "0": 0,
    "1.5h": 5400,
    ".5 M": 30,
    "3d": 259200,
    "1h30m": 5400,
    "30 min": 1800,
    "1 hour and 30 minutes": 5400,
    "1h, 5s": 3605,
    "2 Weeks": 1209600,
    "250ms": 0.25,
    "１時間": 3600,
}
REFUSED = [
    "",
    "h",
    "1h30",
    "1 30m",
    "30m1h",
    "1m1m",
    "1,5h",
    "1:30",
    "-5m",
    "1 month",
    "1e3",
    "nan",
    "101000d",
]


def test_a_duration_is_read_as_people_write_it():
    assert {text: seconds(text) for text in READ} == {text: time_limit(text) for text in READ} == READ
    assert time_limit(" Never ") == time_limit(float("inf")) == NEVER


def test_an_exact_span_reads_back_as_it_was():
    written = ["0s", "0.25s", "10s", "1m30s", "8h", "1h5s", "100d", "1d1h1m1.5s", "never"]
    assert [exact_span(time_limit(text)) for text in written] == written


def test_a_doubtful_duration_is_refused_and_not_guessed():
    for text in [*REFUSED, float("nan"), [1]]:
        with pytest.raises(BadInput, match="is not a duration"):
            time_limit(text)


def test_due_takes_any_duration_and_never_lifts_the_charts_default(project):
    project.draw(settings="due: 1 hour 15 min")
    office = project.office("reviewer")

    def allowed(id):
        slot = slots.find(office.store, id)
        assert (slot.due_at is None) == (slot.allowed is None)
        return slot.allowed

    send = ("send", "--as", "reviewer", "--to", "worker", "--reply-required", "-m", "job")
    assert allowed(project.json(*send)["sent"][0]["id"]) == 4500
    for due, length in {"1h30m": 5400, "30 min": 1800, "never": None}.items():
        dropped = f"---\nfrom: reviewer\nto: worker\nreply_required: true\ndue: {due}\n---\njob"
        assert allowed(project.json(*send, "--due", due)["sent"][0]["id"]) == length
        assert allowed(*office.send("worker", "job", reply_required=True, due=due).ids) == length
        assert allowed(*send_draft(office, drop.read(dropped.encode())).ids) == length


def test_never_survives_as_a_dead_letter(project):
    project.draw(settings="due: 1h")
    project(
        "send", "--as", "worker", "--to", "messenger", "--reply-required", "--due", "never", "-m", "x", code=3
    )
    [letter] = project.json("dead", "list")["dead_letters"]
    [sent] = project.json("dead", "retry", letter["id"], "--to", "reviewer")["sent"]
    assert slots.find(project.office().store, sent["id"]).due_at is None


def test_a_wait_takes_any_duration_or_never(project):
    asker, holder = project.office("reviewer"), project.office("worker")
    with pytest.raises(BadInput, match="'soon' is not a duration"):
        asker.ask("worker", "job", timeout="soon")
    assert holder.pop(wait="1 ms") is None
    [id] = asker.ask("worker", "job", timeout="0 min").pending
    assert project.json("pop", "--as", "worker", "--wait", "never")["id"] == id
    holder.reply(id, "done")
    assert project.json("wait", id, "--as", "reviewer", "--timeout", "never")["status"] == "answered"


def test_never_is_refused_with_the_cause_where_there_must_be_an_end(project):
    for verb in (["prune"], ["cancel", "--all", "--as", "human"]):
        assert "needs an end" in project(*verb, "--before", "never", code=2).err
    project.draw(settings="approval:\n  expires: never", trusted=False)
    checked = project("check", code=None)
    assert checked.code and "a duration that ends" in " ".join((checked.out + checked.err).split())


def test_an_amount_fits_four_columns_even_where_it_rounds_up():
    numbers = (0, 999, 1000, 4240, 9960, 412_000, 999_600, 1_240_000, 3 * 10**10)
    assert list(map(amount, numbers)) == ["0", "999", "1.0k", "4.2k", "10k", "412k", "1.0M", "1.2M", "30G"]
