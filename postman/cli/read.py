"""The verbs that read mail: `pop`, which is on the quick path, and `ask` and `wait`, which block for answers.

A letter is printed as front matter, the body byte for byte, then nothing, so a body cannot pose as postman.
"""

from __future__ import annotations

from postman.address import new_id
from postman.cli.call import NEEDS_ATTENTION, Call, note, on_terminal, write
from postman.cli.send import ADDRESSING, addressed, without_unset
from postman.cli.verb import Flag, verb
from postman.mail import messages
from postman.mail.inbox import Claim, Outcome, Wait
from postman.mail.letter import document
from postman.office.read import Reader, header, until
from postman.text import NEVER, time_limit, visible

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from postman.mail.letter import Letter


# Agents' shell tools cut longer output, and say nothing of it to postman.
OUTPUT_LIMIT = 8 * 1024
FULL = Flag("--full", "Cut nothing, however long.")


AGENT_WAIT_TIMEOUT = 90.0  # agents' shell tools cut a command off at about two minutes
WAITING = (
    Flag("--any", "Stop at the first answer.", to="any_one"),
    Flag("--timeout", "Stop waiting after this long; 90s without a terminal.", "DURATION", read=time_limit),
    FULL,
)
EXIT_CODES = {"answered": 0, "timeout": 4}


@verb(
    "Mail",
    Flag("--peek", "Leave it unread."),
    Flag("--all", "Every message that fits in 8 KiB.", to="everything"),
    FULL,
    Flag("--from", "Only mail from this sender.", "NODE", to="sender"),
    Flag("--wait", "Wait this long for mail.", "DURATION", read=time_limit),
)
def pop(call: Call, peek: bool, everything: bool, full: bool, sender: str | None, wait: float | None) -> None:
    """Read your next message: urgent first, then oldest first."""
    room = OUTPUT_LIMIT if everything and not (full or call.json) else None
    with Reader(call.office, sender) as reader:
        letters = reader.pop(None if everything else 1, room, wait or 0, peek)
        why = {} if letters or sender else reader.at_limit()
        if call.json and everything:
            call.result({"messages": [letter.to_json() for letter in letters], **why})
        elif call.json:
            call.result(letters[0].to_json() if letters else {"status": "empty", **why})
        elif letters:
            print_letters(call, letters, full)
        else:
            note(f"no mail for now: {why['reason']}" if why else "no unread mail")


@verb("Mail", *ADDRESSING, *WAITING)
def ask(
    call: Call,
    to: list[str],
    words: list[str],
    any_one: bool,
    timeout: float | None,
    full: bool,
    **options: object,
) -> int:
    """Send a request, wait for the answers and print them.

    For example: `postman ask "Add a flag"`, or `postman ask reviewer "Is it safe?"`

    Repeating an identical request that is still open resumes the wait.
    """
    from postman.office import send

    call.on_failure = {"messages": [], "pending": []}
    office = call.office
    draft = send.make_draft(office, *addressed(call, to, words, prose=True), **without_unset(options))
    with Wait(office.store, office.actor.address, any_one) as wait:
        receipt = send.ask(office, draft, wait)
        for sent in receipt.sent:
            note(f"asked {sent.to}: {sent.id}")
        for warning in receipt.warnings:
            call.warn(warning)
        return _wait_and_print(call, wait, timeout, full)


@verb("Mail", Flag("ids", "Your requests.", "ID...", many=True, required=True), *WAITING)
def wait_(call: Call, ids: list[str], any_one: bool, timeout: float | None, full: bool) -> int:
    """Wait for the answers to requests that you have sent."""
    call.on_failure = {"messages": [], "pending": []}
    office = call.office
    with Wait(office.store, office.actor.address, any_one) as wait:
        wait.add([office.full_id(id) for id in ids])
        return _wait_and_print(call, wait, timeout, full)


def print_letters(call: Call, letters: Sequence[Letter], full: bool = False) -> None:
    """Print letters as text. Between several goes the `boundary` named in the first one's front matter."""
    boundary = new_id("postman-") if len(letters) > 1 else None
    documents = [
        _document(call, letter, full, None if index else boundary) for index, letter in enumerate(letters)
    ]
    text = f"\n--{boundary}\n".join(documents)
    write(visible(text).removesuffix("\n") + "\n" if on_terminal() else text)


def _document(call: Call, letter: Letter, full: bool, boundary: str | None) -> str:
    body = (
        letter.body
        if full
        else letter.body[: OUTPUT_LIMIT + 1].encode()[:OUTPUT_LIMIT].decode(errors="ignore")
    )
    cut = len(body) < len(letter.body)
    fields = header(letter, call.command) | {
        "remaining": letter.remaining,
        "truncated": cut or None,
        "file": letter.file if cut else None,
        "boundary": boundary,
    }
    if fields["reply"] and letter.to.rpartition(":")[2] == "human":
        from postman.office import permissions

        if permissions.denied_by_reply(call.office.paths, letter.id):
            fields |= {"reply": None} | {
                word: call.command(f"{word} {letter.id}") for word in ("approve", "deny")
            }
    extras = {key: value for key, value in letter.details.items() if key not in fields}
    return document(fields | extras | {"briefing": letter.briefing, "footer": _footer(call, letter)}, body)


def _footer(call: Call, letter: Letter) -> str | None:
    if not call.office.chart.footer:
        return None
    from postman.office.footer import footer

    return footer(call.office, letter)


def is_person(call: Call) -> bool:
    return call.office.actor.address.node == "human" and on_terminal()


def wait_limit(call: Call, timeout: float | None) -> float | None:
    """Return how long to wait, or None for ever. Without --timeout, only a person waits for ever."""
    limit = timeout if is_person(call) or timeout is not None else AGENT_WAIT_TIMEOUT
    return None if limit == NEVER else limit


def _wait_and_print(call: Call, wait: Wait, timeout: float | None, full: bool) -> int:
    """Block until the wait ends, print the answers, and return the exit code."""
    from postman.office import causes

    office = call.office
    told: dict[str, str] = {}

    def outcome_so_far() -> Outcome | None:
        for news in wait.meanwhile():
            note(f"{news.labels[0]}: {news.subject}")
            if news.kind == "notice" and (
                rest := messages.body(office.store, news).partition("\n")[2].strip()
            ):
                note("\n".join(f"  {line}".rstrip() for line in rest.split("\n")))
        if outcome := wait.ended(claim):
            return outcome
        found = causes.of_requests(office, wait.ids)
        for id in wait.ids:
            if id in found and found[id] != told.get(id):
                note(f"{id} {found[id]}")
        told.clear()
        told.update(found)
        return None

    with Claim(office.store, office.actor) as claim:
        try:
            outcome = until(office, outcome_so_far, wait_limit(call, timeout)) or wait.finish(claim)
        except KeyboardInterrupt:
            note(f"\nthe request stands; resume with `{_resume_command(call, wait, wait.ids)}`")
            raise
        if call.json:
            call.result(outcome.to_json() | causes.for_wait(office, outcome.pending))
        elif outcome.messages:
            print_letters(call, outcome.messages, full)
    if outcome.status != "answered":
        note(_why_ended(call, wait, outcome))
    return EXIT_CODES.get(outcome.status, NEEDS_ATTENTION)


def _why_ended(call: Call, wait: Wait, outcome: Outcome) -> str:
    why = {
        "timeout": "no answer yet, and the request stands",
        "blocked": "the other side is blocked",
        "question": "the other side asks back, so answer that first",
        "cancelled": "the request was cancelled",
    }[outcome.status]
    return (
        f"{why}; resume with `{_resume_command(call, wait, list(outcome.pending))}`"
        if outcome.pending
        else why
    )


def _resume_command(call: Call, wait: Wait, ids: list[str]) -> str:
    return call.command(" ".join(["wait", *ids, *(["--any"] if wait.any_one else [])]))
