"""The `pre_send` hooks: each may refuse a draft, or rewrite its body and subject for the next."""

from collections.abc import Sequence

from postman.chart.model import Hook
from postman.errors import Refused
from postman.mail.draft import Draft, checked
from postman.office.hooks.runner import Result, run
from postman.office.place import Place
from postman.text import one_line


def pre_send(hooks: Sequence[Hook], place: Place, draft: Draft) -> Draft:
    sender = draft.by.address
    for hook in hooks:
        payload = {
            "from": sender.label(sender.team),
            "to": ",".join(draft.to),
            "team": sender.team,
            "door": draft.by.door,
            "subject": draft.subject,
            "body": draft.body,
            "reply_required": draft.reply_required,
            "in_reply_to": draft.reply_to or None,
        }
        draft = _rewritten(draft, run(hook, payload, place))
    return draft


def _rewritten(draft: Draft, result: Result) -> Draft:
    try:
        answer = result.parsed()
    except ValueError as broken:
        raise _refusal(result.failure or str(broken)) from None
    if answer.get("decision") == "block":
        raise _refusal(one_line(str(answer.get("reason") or "it gave no reason"), 500))
    if result.failure:
        raise _refusal(result.failure)
    if answer.get("decision") not in (None, "allow"):  # `deny` must not pass for a yes
        raise _refusal(f"its decision is {one_line(str(answer['decision']), 40)}, not allow or block")
    if answer.get("to", ",".join(draft.to)) != ",".join(draft.to):
        raise _refusal("it changed `to`, and may change only the body and subject")
    body, subject = answer.get("body", draft.body), answer.get("subject", draft.subject)
    if not (isinstance(body, str) and isinstance(subject, str) and body.strip()):
        raise _refusal("it gave a body or subject that is empty or not text")
    # A subject taken from the first line would keep what the hook has just removed from the body.
    if body != draft.body and subject == draft.subject == checked(draft._replace(subject=""))[0].subject:
        subject = ""
    return draft._replace(body=body, subject=subject)


def _refusal(cause: str) -> Refused:
    return Refused("hook_refused", f"the pre_send hook refused it: {cause}")
