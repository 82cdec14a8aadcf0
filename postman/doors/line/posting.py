"""Posting a parcel to LINE: by the free reply token while it lasts, and otherwise by push."""

import uuid
from contextlib import suppress

import httpx

from postman.doors import chat
from postman.doors.courier import TryLater, Undeliverable, check_status
from postman.office.office import Office
from postman.store.conversations import Conversation
from postman.store.outbox import Parcel

LIMIT = 5000  # UTF-16 code units
AT_ONCE = 5
TOKEN_LIFE = 50.0


def carry(client: httpx.Client, own: chat.Settings, office: Office, parcel: Parcel) -> None:
    store = office.store
    text, place, done = chat.outgoing(store, own, parcel)
    parts = chat.split(text, LIMIT, lambda letter: 1 + (ord(letter) > 0xFFFF))
    for first in range(done, len(parts), AT_ONCE):
        batch = [{"type": "text", "text": part} for part in parts[first : first + AT_ONCE]]
        response = _reply(client, place, batch, store.now())
        if response is None:
            # The same on every attempt, so that LINE drops a repeat.
            key = uuid.uuid5(uuid.NAMESPACE_OID, f"{parcel.message or parcel.queued_at}.{first}")
            push = {"to": place.channel, "messages": batch}
            response = client.post("push", json=push, headers={"X-Line-Retry-Key": str(key)})
        _check(response, store.now())
        place = place._replace(reply_token="")
        quotable = [place._replace(anchor=id) for id in _sent_ids(response)]
        chat.got_out(store, parcel, first + len(batch), *([place] if place.anchor else []), *quotable)


def _reply(
    client: httpx.Client, place: Conversation, batch: list[dict[str, str]], now: float
) -> httpx.Response | None:
    """None when there is no token, or LINE says that it is spent."""
    if not place.reply_token or now - place.at > TOKEN_LIFE:
        return None
    response = client.post("reply", json={"replyToken": place.reply_token, "messages": batch})
    return None if response.status_code == 400 else response


def _check(response: httpx.Response, now: float) -> None:
    if response.status_code == 429 and "monthly limit" in response.text:
        raise Undeliverable("LINE's monthly quota of push messages is spent")
    if response.status_code == 401:
        raise TryLater("LINE refuses the channel access token")
    if response.status_code != 409:  # it took this retry key before
        check_status("LINE", response.status_code, response.headers.get("retry-after"), now)


def _sent_ids(response: httpx.Response) -> list[str]:
    with suppress(ValueError, LookupError, TypeError):
        return [str(each["id"]) for each in response.json()["sentMessages"]]
    return []
