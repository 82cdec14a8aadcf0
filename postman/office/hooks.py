"""Running a command from the chart: JSON on stdin, a time limit, and perhaps JSON back."""

import json
import os
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import IO, Any, NamedTuple

from postman.chart.model import Hook
from postman.errors import Refused
from postman.mail.draft import BODY_LIMIT, Draft
from postman.office.place import Place
from postman.text import one_line

# Set while a hook runs, so that mail sent by a hook does not set off the same hook for ever.
INSIDE = "POSTMAN_HOOK"


class Result(NamedTuple):
    failure: str  # empty when it exited 0 in time
    output: str

    @property
    def answer(self) -> dict[str, Any]:
        """The JSON object that it printed, if it printed one."""
        with suppress(ValueError, RecursionError):
            if isinstance(value := json.loads(self.output), dict):
                return value
        return {}


def run(hook: Hook, payload: Mapping[str, Any], place: Place) -> Result:
    """Take `hook` from `office.trusted` only. Files, not pipes: a child left running must not hold us up."""
    environment = os.environ | {"POSTMAN_CONFIG": place.chart, "POSTMAN_HOME": place.home, INSIDE: hook.event}
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        given.write(json.dumps({"event": hook.event, **payload}).encode() + b"\n")
        given.seek(0)
        process = subprocess.Popen(
            ["/bin/sh", "-c", hook.command],
            cwd=place.project,
            env=environment,
            stdin=given,
            stdout=out,
            stderr=err,
            start_new_session=True,
        )
        try:
            code = process.wait(hook.timeout)
        except subprocess.TimeoutExpired:
            return Result(f"it did not finish in {hook.timeout:g} s", "")
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        output = _text(out)
        return Result(one_line(_text(err) or output, 500) or f"it exited {code}" if code else "", output)


def pre_send(hooks: Sequence[Hook], place: Place, draft: Draft) -> Draft:
    """Each hook may refuse the draft, or rewrite its body and subject for the next."""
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
    answer, failure = result.answer, result.failure
    body = answer.get("body", draft.body)
    # A subject taken from the first line would keep what the hook has just removed from the body.
    subject = answer.get("subject", draft.subject)
    if body != draft.body and subject == draft.subject == one_line(
        draft.body.lstrip()[:1000].splitlines()[0], 100
    ):
        subject = ""
    if answer.get("decision") == "block":
        failure = one_line(str(answer.get("reason") or "it gave no reason"), 500)
    elif (
        not failure
        and result.output.lstrip().startswith("{")
        and not answer
        and result.output.strip() != "{}"
    ):
        failure = "it printed broken JSON"
    elif not failure and not (isinstance(body, str) and isinstance(subject, str) and body.strip()):
        failure = "it gave a body or subject that is empty or not text"
    if failure:
        raise Refused("hook_refused", f"the pre_send hook refused it: {failure}")
    return draft._replace(body=body, subject=subject)


def _text(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read(8 * BODY_LIMIT).decode(errors="replace")
