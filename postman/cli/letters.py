"""Letters as text: front matter, the body byte for byte, then nothing, so a body cannot pose as postman."""

from __future__ import annotations

from postman.cli.call import on_terminal, write
from postman.cli.verb import Flag
from postman.mail.front_matter import document
from postman.store.address import new_id
from postman.text import visible

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from postman.cli.call import Call
    from postman.mail.letter import Letter

# Agents' shell tools cut longer output, and say nothing of it to postman.
ROOM = 8 * 1024
FULL = Flag("--full", "Cut nothing, however long.")


def print_letters(call: Call, letters: Sequence[Letter], full: bool = False) -> None:
    """Several are parted by a line that holds the `boundary` named in the first one's front matter."""
    boundary = new_id("postman-") if len(letters) > 1 else None
    documents = [
        _document(call, letter, full, None if index else boundary) for index, letter in enumerate(letters)
    ]
    text = f"\n--{boundary}\n".join(documents)
    write(visible(text).removesuffix("\n") + "\n" if on_terminal() else text)


def _document(call: Call, letter: Letter, full: bool, boundary: str | None) -> str:
    body = letter.body if full else letter.body[: ROOM + 1].encode()[:ROOM].decode(errors="ignore")
    cut = len(body) < len(letter.body)
    fields = {
        "id": letter.id,
        "from": letter.sender,
        "to": letter.to,
        "subject": letter.subject,
        "sent_at": letter.sent_at,
        "kind": letter.kind if letter.kind not in ("mail", "request") else None,
        "in_reply_to": letter.in_reply_to,
        "urgent": letter.urgent or None,
        "outside": letter.outside or None,
        "redelivered": letter.redelivered or None,
        "reply_required": letter.reply_required or None,
        "slot": letter.slot if letter.slot != "open" else None,
        "reply": _reply_command(call, letter),
        "remaining": letter.remaining,
        "truncated": cut or None,
        "file": letter.file if cut else None,
        "boundary": boundary,
    }
    extras = {key: value for key, value in letter.details.items() if key not in fields}
    return document(fields | extras | {"briefing": letter.briefing, "footer": _footer(call, letter)}, body)


def _footer(call: Call, letter: Letter) -> str | None:
    if not call.office.chart.footer:
        return None
    from postman.office.upstream.footer import footer

    return footer(call.office, letter)


def _reply_command(call: Call, letter: Letter) -> str | None:
    follows_up = letter.kind == "reject" or (letter.kind == "mail" and letter.sender.startswith("a2a/"))
    request = letter.id if letter.slot == "open" else letter.in_reply_to if follows_up else None
    return request and call.command(f"reply {request}") + " -m ANSWER"
