"""Posting a parcel to Slack."""

import time
from collections.abc import Mapping
from contextlib import suppress
from html import escape
from typing import Any

from slack_sdk import WebClient
from slack_sdk.errors import SlackApiError

from postman.doors import chat
from postman.doors.courier import TryLater, Undeliverable, check_status
from postman.office.office import Office
from postman.store import outbox
from postman.store.conversations import Conversation
from postman.store.outbox import Parcel
from postman.text import one_line

LIMIT = 4000
PACE = 1.0  # Slack takes about one message a second for a channel
PASSING = (
    "ratelimited",
    "rate_limited",
    "internal_error",
    "fatal_error",
    "service_unavailable",
    "request_timeout",
)
MENDABLE = ("invalid_auth", "not_authed", "token_revoked", "token_expired", "not_in_channel", "missing_scope")


def carry(client: WebClient, own: chat.Settings, office: Office, parcel: Parcel) -> None:
    store = office.store
    text, place, done = chat.outgoing(store, own, parcel)
    parts = chat.split(text, LIMIT, lambda letter: len(escape(letter, quote=False)))
    unsure = (parcel.payload or {}).get("posting")
    for number, part in enumerate(parts[done:], done):
        time.sleep(PACE if number > done else 0)
        mark = {
            "event_type": "postman_mail",
            "event_payload": {"part": f"{parcel.message or parcel.seq}.{number}"},
        }
        if not (unsure and number == done and _already_there(client, place, mark)):
            outbox.note(store, parcel, (parcel.payload or {}) | {"done": number, "posting": True})
            posted = _post(client, place, part, mark, store.now())
            place = place._replace(
                channel=posted.get("channel", place.channel), anchor=place.anchor or posted["ts"]
            )
        chat.got_out(store, parcel, number + 1, place)


def _post(client: WebClient, place: Conversation, part: str, mark: dict[str, Any], now: float) -> Any:
    try:
        return client.chat_postMessage(
            channel=place.channel,
            thread_ts=place.anchor or None,
            text=escape(part, quote=False),  # the SDK escapes nothing, and `<!channel>` would ping everyone
            mrkdwn=False,
            unfurl_links=False,
            metadata=mark,
        )
    except SlackApiError as error:
        response = error.response
        if isinstance(response, Mapping):  # the SDK's form for a body that is not JSON
            status, headers, code = response["status"], response["headers"], "no JSON"
        else:
            status, headers, code = (
                response.status_code,
                response.headers,
                one_line(str(response["error"]), 60),
            )
        check_status("Slack", status, headers.get("Retry-After") or headers.get("retry-after"), now)
        kind = TryLater if code in (*PASSING, *MENDABLE, "no JSON") else Undeliverable
        raise kind(f"Slack answered {code}") from None


def _already_there(client: WebClient, place: Conversation, mark: dict[str, Any]) -> bool:
    """Slack has no retry key, so after a crash or a lost answer, look. If in doubt, post again."""
    with suppress(SlackApiError):
        if place.anchor:
            found = client.conversations_replies(
                channel=place.channel, ts=place.anchor, include_all_metadata=True
            )
            return any(each.get("metadata") == mark for each in found.get("messages") or ())
    return False
