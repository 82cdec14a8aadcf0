"""`send-heredoc` names both a recipient and a request. Only when the two agree is it a reply."""

from __future__ import annotations

from postman.cli.body import read_body
from postman.cli.call import Call, write_json
from postman.cli.verb import Flag
from postman.compat import shapes
from postman.compat.flags import verb
from postman.errors import BadInput, MachineFault, Refused
from postman.mail import message as messages
from postman.mail import slots
from postman.office.upstream.footer import CONTEXT, ids
from postman.store import tallies
from postman.store.address import parse

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from postman.mail.draft import Draft, Receipt
    from postman.mail.message import Message
    from postman.office.office import Office
    from postman.store.address import Address
    from postman.store.database import Store

_CLAIMS = ("command", "cwd", "env-allowlist", "timeout-seconds", "side-effect-class", "artifact", "hash")
_DECIDING = ("APPROVED:", "NOT APPROVED:")
_CLOSING = ("DONE:", "BLOCKED:", *_DECIDING)
_WHY_OPEN = {
    "input_request_not_open": "that is no open input request, so this went as plain mail",
    "wrong_participant": "the request stays open, as it is not yours to answer",
    "wrong_recipient": "the request stays open until you answer the one who asked",
    "input_request_still_open": "a reply that begins BLOCKED, or requires a reply, leaves the request open",
}


@verb(
    Flag("--to", "The recipient.", "NODE", required=True),
    Flag("--reply-required", "Open an input request."),
    Flag("--no-reply", "Ask for no reply, which is the default."),
    Flag("--reply-to", "The message that this answers.", "ID"),
    Flag("--fills-input-request-id", "The input request that this fills.", "ID", to="fills"),
    Flag("--thread-id", "The approval that this decides.", "ID"),
    Flag("--command-hash", "Of the command that this approves.", "HASH"),
    Flag("--verdict", "Accepted and ignored: no verdict is ever owed.", "TEXT"),
    Flag("--verdict-of", "Accepted and ignored.", "ID"),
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
    given = {key: value or "" for key, value in more.items()}
    draft = office.draft([to], read_body(office, None, None), reply_required=reply_required)
    decides = draft.body.lstrip().startswith(_DECIDING)
    named = given["fills"] or given["reply_to"] or (given["thread_id"] if decides else "")
    if original := shapes.find(office.store, named):
        if decides:
            _check_hash(office.store, draft, original, given["command_hash"])
        draft = _joined(office, draft, original)
    elif thread := shapes.find(office.store, given["thread_id"]):
        draft = draft._replace(thread=thread.id)
    if claims := {
        claim: value for claim in _CLAIMS if (value := given[f"evidence_{claim.replace('-', '_')}"])
    }:
        from postman.compat.claims import with_claims

        draft = with_claims(office, draft, claims)
    fills = given["fills"] or (named if not original or original.reply_required else "")
    result = _result(office.store, office.deliver(draft), fills)
    if named or draft.body.lstrip()[:20].upper().startswith(_CLOSING):
        result |= _still_owed(office.store, draft.by.address)
    echoed = {key: given[key] for key in ("reply_to", "command_hash", "verdict", "verdict_of")}
    echoed["fills_input_request_id"] = given["fills"]
    try:
        write_json(result | {key: value for key, value in echoed.items() if value})
    except (OSError, MachineFault):
        pass  # it is stored, and a failure here would make the sender send it again


def _check_hash(store: Store, draft: Draft, request: Message, given: str) -> None:
    """An approver who names another command has not approved this one."""
    if given and (asked := shapes.command_hash(store, request)) not in ("", given):
        from postman.mail import dead

        refusal = Refused("wrong_command", f"{request.id} asks to run another command, whose hash is {asked}")
        raise dead.keep_refused(store, draft, refusal)


def _result(store: Store, receipt: Receipt, fills: str) -> dict[str, Any]:
    sent, notices = messages.get(store, receipt.ids[0]), list(receipt.warnings)
    result: dict[str, Any] = {
        "sent": sent.id,
        "status": "processed",
        "context_id": CONTEXT,
        "session": sent.sender.team,
        "from": sent.sender.label(sent.sender.team),
        "to": ",".join(each.to for each in receipt.sent),
        "submit_path": "post",
        **ids(store, sent),
    }
    if fills:
        why = _why_open(store, shapes.find(store, fills), sent)
        result["fill"] = {
            "requested": fills,
            "state": "open" if why else "closed",
            "closed": not why,
            "reason": why,
        }
        notices += [_WHY_OPEN[why]] if why else []
    return result | ({"notice": "; ".join(notices)} if notices else {})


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


def _why_open(store: Store, original: Message | None, sent: Message) -> str:
    slot = slots.find(store, original.id) if original else None
    if sent.kind == "answer":
        return ""
    if not (slot and slot.open):
        return "input_request_not_open"
    if not slot.holder.includes(sent.sender):
        return "wrong_participant"
    return "input_request_still_open" if slot.asker.includes(sent.recipient) else "wrong_recipient"


def _still_owed(store: Store, me: Address) -> dict[str, Any]:
    owed = slots.owed(store, me)
    remaining = [shapes.input_request(store, slot, "inbound") for slot in owed]
    result: dict[str, Any] = {
        "required_input": {"state": "known", "open": tallies.of(store, me).owes, "remaining": remaining}
    }
    if owed:
        result["suggested_next_action"] = shapes.reply_command(store, messages.get(store, owed[0].id))
    return result
