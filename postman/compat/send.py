"""`send-heredoc` names both a recipient and a request. Only when the two agree is it a reply."""

from __future__ import annotations

from postman.cli.body import read_body
from postman.cli.call import Call, write_json
from postman.cli.verb import Flag
from postman.compat import shapes
from postman.compat.flags import verb
from postman.errors import BadInput
from postman.mail import message as messages
from postman.mail import slots
from postman.office.footer import CONTEXT
from postman.store.address import parse
from postman.text import one_line

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from postman.mail.draft import Draft, Receipt
    from postman.mail.message import Message
    from postman.office.office import Office
    from postman.store.address import Address

_CLAIMS = ("command", "cwd", "env-allowlist", "timeout-seconds", "side-effect-class", "artifact", "hash")
_WHY_OPEN = {
    "blocked": "a reply that begins BLOCKED leaves the request open",
    "question": "a reply that requires a reply is a question, and leaves the request open",
}


@verb(
    Flag("--to", "The recipient.", "NODE", required=True),
    Flag("--reply-required", "Open an input request."),
    Flag("--no-reply", "Ask for no reply, which is the default."),
    Flag("--reply-to", "The message that this answers.", "ID"),
    Flag("--fills-input-request-id", "The input request that this fills.", "ID", to="fills"),
    Flag("--thread-id", "The approval that this decides.", "ID"),
    Flag("--command-hash", "Accepted and ignored: an approval is for one command already.", "HASH"),
    *(
        Flag(f"--evidence-{claim}", "Shown to the reader. The hash must be the artifact's.", "V")
        for claim in _CLAIMS
    ),
)
def send_heredoc(call: Call, to: str, reply_required: bool, no_reply: bool, **more: str | None) -> None:
    """Send the text on stdin."""
    if reply_required and no_reply:
        raise BadInput("bad_flags", "give --reply-required or --no-reply, not both")
    office = call.office
    draft = office.draft([to], read_body(office, None, None), reply_required=reply_required)
    thread = find(office, more["thread_id"] or "")
    decides = draft.body.lstrip().startswith(("APPROVED:", "NOT APPROVED:"))
    named = more["fills"] or more["reply_to"] or (more["thread_id"] if decides else "") or ""
    if original := find(office, named):
        draft = _joined(office, draft, original)
    elif thread:
        draft = draft._replace(thread=thread.id)
    claims = {claim: value for claim in _CLAIMS if (value := more[f"evidence_{claim.replace('-', '_')}"])}
    if claims:
        from postman.compat.claims import with_claims

        draft = with_claims(office, draft, claims)
    result = _result(office, office.deliver(draft), named, bool(more["fills"]))
    echoed = {"reply_to": more["reply_to"], "fills_input_request_id": more["fills"]}
    try:
        write_json(result | {key: value for key, value in echoed.items() if value})
    except OSError:
        pass  # it is stored, and a failure here would make the sender send it again


def _result(office: Office, receipt: Receipt, named: str, fills: bool) -> dict[str, Any]:
    sent, original = messages.get(office.store, receipt.ids[0]), find(office, named)
    result: dict[str, Any] = {
        "sent": sent.id,
        "status": "processed",
        "context_id": CONTEXT,
        "session": sent.sender.team,
        "from": sent.sender.label(sent.sender.team),
        "to": ",".join(each.to for each in receipt.sent),
        "submit_path": "post",
        **shapes.ids(sent),
    }
    notices = list(receipt.warnings)
    if fills or (original.reply_required if original else named):
        fill = _fill(office, named, original, sent)
        result |= {"fill": fill, "required_input": _still_owed(office)}
        notices += [] if fill["closed"] else [fill["reason"]]
    return result | ({"notice": "; ".join(notices)} if notices else {})


def find(office: Office, id: str) -> Message | None:
    """By its id, or by one that it had before `postman import`."""
    try:
        return messages.get(office.store, id) if id else None
    except BadInput:
        return None


def _joined(office: Office, draft: Draft, original: Message) -> Draft:
    me = draft.by.address
    slot = slots.find(office.store, original.id)
    addressee = slot.holder if slot else original.recipient
    if addressee.includes(me) and _names(office, draft.to[0], original.sender):
        return draft._replace(to=(), reply_to=original.id)
    return draft._replace(thread=original.id)


def _names(office: Office, to: str, asker: Address) -> bool:
    """A bare name means the asker even in another team, and never its namesake in this one."""
    if to.startswith("@"):
        from postman.chart.relatives import spelled_out

        to = spelled_out(office.chart, office.actor.address.team, to)
    return parse(to, asker.team).includes(asker)


def _fill(office: Office, named: str, original: Message | None, sent: Message) -> dict[str, Any]:
    slot = slots.find(office.store, original.id) if original else None
    if not slot:
        state, reason = "not_found", f"{one_line(named, 100)} is no input request, so this went as plain mail"
    elif sent.kind == "answer":
        state, reason = "closed", "filled"
    elif not slot.open:
        state, reason = "closed", f"the request was already {slot.state}"
    else:
        holder, asker = slot.holder.label(sent.sender.team), slot.asker.label(sent.sender.team)
        state, reason = (
            "open",
            _WHY_OPEN.get(sent.kind, f"the request stays open until {holder} answers {asker}"),
        )
    return {"requested": named, "state": state, "closed": sent.kind == "answer", "reason": reason}


def _still_owed(office: Office) -> dict[str, Any]:
    from postman.store import tallies

    me = office.actor.address
    owed = [shapes.input_request(office.store, slot, "inbound") for slot in slots.owed(office.store, me)]
    return {"state": "open" if owed else "none", "open": owed, "remaining": tallies.of(office.store, me).owes}
