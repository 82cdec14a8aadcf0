"""The verbs that send mail: `send`, `reply`, `reject` and `inject`. They are on the quick path."""

from __future__ import annotations

from postman.cli.call import Call
from postman.cli.verb import BODY, Flag, verb
from postman.errors import BadInput, MachineFault
from postman.mail import routes
from postman.mail.draft import ReplyWarning
from postman.text import one_line, quoted, time_limit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

    from postman.mail.draft import Receipt


def require_names(names: list[str]) -> list[str]:
    """Refuse an empty --to, so that an unset shell variable does not send the mail to the entry."""
    if not all(name.strip(", ") for name in names):
        raise BadInput("no_recipient", "--to is empty; name a node, @group or @all")
    return names


ATTACH = Flag("--attach", "Send a copy of this file along. May be repeated.", "PATH", many=True)
KEY = Flag("--key", "A retry with the same key adds nothing.", "KEY")
REPLY_REQUIRED = Flag("--reply-required", "Make it a request, which stays open until it is answered.")
TEXT = Flag(
    "words", "The body, in place of stdin. Put -- before one that begins with a dash.", "[TEXT]", many=True
)
ADDRESSING = (
    TEXT._replace(
        help="Who it is for, then the body. Without a name, a person's mail goes to the entry node. "
        "Put -- before a body that begins with a dash.",
        value="[NODE] [TEXT]",
    ),
    Flag("--to", "Nodes, @group or @all, with commas between.", "NAMES", many=True, read=require_names),
    *BODY,
    Flag("--subject", "In place of the body's first line.", "TEXT"),
    Flag("--urgent", "Put it first, and tell a working agent at once."),
    Flag("--quiet", "Wake nobody."),
    Flag("--thread", "Join the thread of this message.", "ID"),
    Flag("--due", "Escalate an open request after this long, or never.", "DURATION", read=time_limit),
    Flag("--after", "Hold it until this request is answered. May be repeated.", "ID", many=True),
    Flag("--parent", "The request that it is part of, or none; by default the one you hold.", "ID"),
    ATTACH,
    KEY,
)


@verb("Mail", *ADDRESSING, REPLY_REQUIRED)
def send(call: Call, to: list[str], words: list[str], **options: object) -> None:
    """Send mail along a route of the chart.

    For example: `postman send worker "The API has changed"`
    """
    print_receipt(call, lambda: call.office.send(*addressed(call, to, words), **without_unset(options)))


@verb(
    "Mail",
    Flag("id", "The message to answer.", "ID", required=True),
    TEXT,
    *BODY,
    Flag("--blocked", "Say that you cannot go on, and leave the request open."),
    Flag("--progress", "Give news, and leave the request open."),
    Flag("--reply-required", "Ask back, and leave the request open."),
    Flag("--evidence", "Attach the record of a `postman run`. May be repeated.", "ID", many=True),
    ATTACH,
    KEY,
)
def reply(call: Call, id: str, words: list[str], **options: object) -> None:
    """Answer a request, which closes it.

    For example: `postman reply m4k7x2 "Use the first one"`

    A reply that begins with BLOCKED is taken as --blocked.
    """
    print_receipt(call, lambda: call.office.reply(id, call.body(words), **without_unset(options)))


@verb("Mail", Flag("id", "The request, or its answer.", "ID", required=True), TEXT, *BODY, ATTACH, KEY)
def reject(call: Call, id: str, words: list[str], **options: object) -> None:
    """Send an answer back with a reason, which reopens the request."""
    from postman.office.send import make_draft, send_draft  # late, as `pop` loads this file too

    office = call.office
    print_receipt(
        call,
        lambda: send_draft(
            office,
            make_draft(office, (), call.body(words), reply_to=id, reject=True, **without_unset(options)),
        ),
    )


@verb("Mail", *ADDRESSING, REPLY_REQUIRED, Flag("--source", "The sender is inject/NAME.", "NAME"))
def inject(call: Call, to: list[str], words: list[str], **options: object) -> None:
    """Send mail from a script, to any node."""
    print_receipt(call, lambda: call.office.inject(*addressed(call, to, words), **without_unset(options)))


def addressed(call: Call, to: list[str], words: list[str], prose: bool = False) -> tuple[list[str], str]:
    """Return the recipients and the body. Without --to, the first word may be the recipients.

    A doubtful word is taken for a name, so that the chart refuses it and keeps the text. With `prose`,
    unquoted words that begin with nothing like a name are all text.
    """
    if to or not words:
        return to, call.body(words)
    first, rest = words[0], words[1:]
    if len((first.replace(", ", ",") if rest else first).split()) > 1:
        return [], call.body(words)
    if not first.strip():
        raise BadInput("no_recipient", "the first argument is empty; give a node's name, or the text")
    office = call.office
    while rest and first.endswith(",") and routes.is_name(office.chart, rest[0], office.team):
        first += rest.pop(0)  # the shell split `worker, reviewer` in two
    shown = quoted(one_line(first, 40))
    if not routes.is_name(office.chart, first, office.team):
        guess = routes.nearest_name(office.chart, first, office.team)
        unquoted = prose and all(len(word.split()) == 1 for word in rest)
        if not (guess or call.other_body()) and (unquoted or not rest):
            if rest:
                call.warn(f"{shown} is no node's name, so it is taken as the first word of the text")
            return [], call.body(words)
        if not (rest or call.other_body()):
            raise BadInput(
                "empty_body",
                f"{shown} looks like {guess}, and no text follows; if it is the text, write -m {shown}",
            )
        if rest:
            call.hint = f"If {shown} is the text's first word, put the whole text in quotes."
    try:
        body = call.body(rest)
    except BadInput as error:
        if error.code != "empty_body":
            raise
        raise BadInput(error.code, f"{shown} is taken as the recipient: {error.message}") from None
    if not body.strip():
        raise BadInput("empty_body", f"{shown} is taken as the recipient: no body; add the text in quotes")
    return [first], body


def without_unset(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def print_receipt(call: Call, send: Callable[[], Receipt]) -> None:
    """Send, then print the receipt and its warnings."""
    call.on_failure = {"sent": [], "warnings": []}
    receipt = send()
    receipt = receipt._replace(warnings=[_with_flags(call, warning) for warning in receipt.warnings])
    for warning in receipt.warnings:
        call.warn(warning)
    try:
        call.result(receipt.to_json(), "\n".join(f"sent {sent.id} to {sent.to}" for sent in receipt.sent))
    except (OSError, MachineFault):
        pass  # it is stored, and a failure here would make the sender send it again


def _with_flags(call: Call, warning: str) -> str:
    """Add this caller's flags, such as --as, to the `reply` command that a warning ends with."""
    if not isinstance(warning, ReplyWarning):
        return warning
    return f"{warning.description}: `{call.command(warning.command)}`"
