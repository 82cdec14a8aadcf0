"""Posting a parcel to Slack."""

import time
from collections.abc import Mapping
from html import escape
from typing import Any

from slack_sdk import WebClient
from slack_sdk.errors import SlackApiError

from postman.doors import chat
from postman.doors.courier import TryLater, Undeliverable, check_status
from postman.doors.gate import secret
from postman.office.office import Office
from postman.store.conversations import Conversation
from postman.store.database import Store
from postman.store.outbox import Parcel
from postman.text import one_line

LIMIT = 4000
PACE = 1.0  # Slack takes about one message a second for a channel
UNSURE = ("internal_error", "fatal_error", "request_timeout", "no JSON")  # it may have been posted
MENDABLE = ("invalid_auth", "not_authed", "token_revoked", "token_expired", "not_in_channel", "missing_scope")
PASSING = ("ratelimited", "rate_limited", "service_unavailable", *UNSURE, *MENDABLE)


def client(own: chat.Settings) -> WebClient:
    return WebClient(secret(own.token_env), f"{own.api_url}/", retry_handlers=[])


def carry(slack: WebClient, own: chat.Settings, office: Office, parcel: Parcel) -> None:
    store = office.store
    text, place, done, unsure = chat.outgoing(store, own, parcel)
    parts = chat.split(text, LIMIT, lambda letter: len(escape(letter, quote=False)))
    for number, part in enumerate(parts[done:], done):
        time.sleep(PACE if number > done else 0)
        mark = {
            "event_type": "postman_mail",
            "event_payload": {"part": f"{parcel.message or parcel.seq}.{number}"},
        }
        posted = _find(slack, store, parcel, place, mark) if unsure and number == done else None
        if not posted:
            chat.note(store, parcel, number, unsure=True)
            try:
                posted = _post(slack, place, part, mark)
            except SlackApiError as error:
                status, after, code = _fault(error)
                chat.note(store, parcel, number, unsure=status >= 500 or code in UNSURE)
                check_status("Slack", status, after, store.now())
                raise (TryLater if code in PASSING else Undeliverable)(f"Slack answered {code}") from None
        place = place._replace(
            channel=posted.get("channel", place.channel), anchor=place.anchor or posted["ts"]
        )
        chat.got_out(store, parcel, number + 1, place)


def _post(slack: WebClient, place: Conversation, part: str, mark: dict[str, Any]) -> Any:
    return slack.chat_postMessage(
        channel=place.channel,
        thread_ts=place.anchor or None,
        text=escape(part, quote=False),  # the SDK escapes nothing, and `<!channel>` would ping everyone
        mrkdwn=False,
        unfurl_links=False,
        metadata=mark,
    )


def _find(slack: WebClient, store: Store, parcel: Parcel, place: Conversation, mark: dict[str, Any]) -> Any:
    """Slack has no retry key, so after a crash or a lost answer, look. Where we may not, post again."""
    channel = place.channel
    try:
        if place.anchor:
            found = slack.conversations_replies(channel=channel, ts=place.anchor, include_all_metadata=True)
        else:
            if place.who != place.door:  # a direct message is posted to a user, and read from a channel
                channel = (slack.conversations_open(users=channel).get("channel") or {}).get("id", channel)
            since = f"{parcel.queued_at - 300:.6f}"
            found = slack.conversations_history(channel=channel, oldest=since, include_all_metadata=True)
    except SlackApiError as error:
        status, after, _ = _fault(error)
        if status == 429:
            check_status("Slack", status, after, store.now())
        return None
    ours = (each for each in found.get("messages") or () if each.get("metadata") == mark)
    return next(({"channel": channel, "ts": each["ts"]} for each in ours), None)


def _fault(error: SlackApiError) -> tuple[int, str, str]:
    """The HTTP status, Retry-After, and Slack's own word for it."""
    response = error.response
    if isinstance(response, Mapping):  # the SDK's form for a body that is not JSON
        status, headers, code = response["status"], response["headers"], "no JSON"
    else:
        status, headers, code = response.status_code, response.headers, one_line(str(response["error"]), 60)
    return status, headers.get("Retry-After") or headers.get("retry-after"), code
