"""What Slack sends: whether it is genuine, and whether it is a person speaking to us."""

import hmac
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from postman.doors import chat
from postman.office.office import Office
from postman.store import conversations
from postman.store.conversations import Conversation

REPLAY_WINDOW = 300
SPOKEN = (None, "file_share", "thread_broadcast")  # the other subtypes are edits, joins and the like


def signed(secret: str, now: Callable[[], float], headers: Mapping[str, str], body: bytes) -> bool:
    stamp = headers.get("x-slack-request-timestamp", "")
    if not re.fullmatch("[0-9]{1,12}", stamp) or abs(now() - int(stamp)) > REPLAY_WINDOW:
        return False
    expected = "v0=" + hmac.new(secret.encode(), f"v0:{stamp}:".encode() + body, "sha256").hexdigest()
    return hmac.compare_digest(expected.encode(), headers.get("x-slack-signature", "").encode())


def take(own: chat.Settings, mention_only: bool, office: Office, payload: Any) -> dict[str, str]:
    if payload.get("type") == "url_verification":
        return {"challenge": payload["challenge"]}
    event = payload.get("event") or {}
    spoken = event.get("type") in ("message", "app_mention") and event.get("subtype") in SPOKEN
    if not spoken or event.get("bot_id") or not event.get("user"):
        return {}
    channel, anchor = event["channel"], event.get("thread_ts") or event["ts"]
    known = conversations.anchored(office.store, "slack", channel, anchor)
    if mention_only and not (known or event["type"] == "app_mention" or event.get("channel_type") == "im"):
        return {}
    place = Conversation("slack", channel, anchor, f"slack/{event['user']}", known.thread if known else "")
    bots = [each.get("user_id") for each in payload.get("authorizations") or () if each.get("is_bot")]
    # Not the event's id: one mention comes as two events, and both have this channel and time.
    chat.hear(office, own, place, words(event, bots), key=f"{channel} {event['ts']}")
    return {}


def words(event: Mapping[str, Any], bots: Sequence[str]) -> str:
    """The text as it was typed, without the mention that called us. Another's stays: it says who is meant."""
    text = event.get("text") or ""
    if (mention := re.match(r"\s*<@(\w+)(\|[^>]*)?>[:,]?\s*", text)) and (mention[1] in bots or not bots):
        text = text[mention.end() :]
    text = re.sub(r"<((?:https?|mailto):[^|>]+)(?:\|[^>]*)?>", r"\1", text)
    text = text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
    files = [str(file.get("name")) for file in event.get("files") or ()]
    return f"{text}\n\n[shared in Slack, and not fetched: {', '.join(files)}]".lstrip() if files else text
