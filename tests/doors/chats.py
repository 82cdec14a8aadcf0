"""Slack and LINE on loopback: the service's side of each, and a person who talks through it."""

import asyncio
import base64
import hmac
import itertools
import json
import os
import threading
import time
from urllib.parse import parse_qsl

import httpx
from aiohttp import web
from slack_sdk.signature import SignatureVerifier

from tests.doors.serving import free_port, until

SECRETS = {"CHAT_TOKEN": "xoxb-made-up-token", "CHAT_SECRET": "made-up-signing-secret"}


class Service:
    """`failures` are its next answers. `posts` holds what it accepted, and `texts()` what a person reads."""

    def __init__(self, recorder):
        os.environ.update(SECRETS)
        self.port = free_port()
        self.numbers = itertools.count(1)
        self.failures, self.posts = [], []
        self.server = recorder(self.answer)

    def settings(self, *extra):
        """What stands under `doors:`."""
        common = [
            "token_env: CHAT_TOKEN",
            "users: [U1, U2]",
            f"listen: {self.port}",
            f"api_url: {self.server.url}",
        ]
        return f"  {self.name}:\n" + "".join(
            f"    {line}\n" for line in [*common, self.secret_setting, *extra]
        )

    def send(self, payload, **forged):
        body = json.dumps(payload).encode()
        url = f"http://127.0.0.1:{self.port}/events"
        return httpx.post(
            url, content=body, headers=self.signature(body, **forged), timeout=60, trust_env=False
        )

    def say(self, text, **options):
        payload = self.event(text, **options)
        assert self.send(payload).status_code == 200
        return payload

    def heard(self, count):
        return until(
            lambda: len(self.texts()) >= count and self.texts(), lambda: f"{count} posts: {self.texts()}"
        )


class Slack(Service):
    name = "slack"
    secret_setting = "signing_secret_env: CHAT_SECRET"
    socket_url = None
    lose_answers = 0

    def event(self, text, user="U1", **fields):
        number = next(self.numbers)
        event = {
            "type": "message",
            "user": user,
            "channel": "C1",
            "ts": f"1700.{number}",
            "text": text,
        } | fields
        bot = {"user_id": "UBOT", "is_bot": True}
        return {"type": "event_callback", "event_id": f"Ev{number}", "event": event, "authorizations": [bot]}

    def follow_up(self, first, text):
        return self.say(text, thread_ts=first["event"]["ts"])

    def signature(self, body, secret=SECRETS["CHAT_SECRET"], age=0):
        stamp = str(int(time.time() - age))
        signature = SignatureVerifier(secret).generate_signature(timestamp=stamp, body=body)
        return {"X-Slack-Request-Timestamp": stamp, "X-Slack-Signature": signature}

    def answer(self, seen):
        if seen.path == "/apps.connections.open":
            return 200, {}, {"ok": bool(self.socket_url), "url": self.socket_url, "error": "invalid_auth"}
        assert seen.headers["Authorization"] == f"Bearer {SECRETS['CHAT_TOKEN']}"
        if seen.path.startswith("/conversations.open"):
            user = dict(parse_qsl(seen.body.decode() or seen.path.partition("?")[2]))["users"]
            return 200, {}, {"ok": True, "channel": {"id": user.replace("U", "D")}}
        if seen.path.startswith(("/conversations.replies", "/conversations.history")):
            parent = dict(parse_qsl(seen.body.decode() or seen.path.partition("?")[2])).get("ts")
            return (
                200,
                {},
                {"ok": True, "messages": [each for each in self.posts if each.get("thread_ts") == parent]},
            )
        if self.failures:
            return self.failures.pop(0)
        self.posts.append(seen.json | {"ts": f"1800.{len(self.posts)}"})
        if self.lose_answers:
            self.lose_answers -= 1
            raise ConnectionResetError
        return (
            200,
            {},
            {"ok": True, "channel": seen.json["channel"].replace("U", "D"), "ts": self.posts[-1]["ts"]},
        )

    def texts(self):
        return [post["text"] for post in self.posts]


class Line(Service):
    name = "line"
    secret_setting = "channel_secret_env: CHAT_SECRET"
    lose_answers = 0

    def event(self, text, user="U1", **fields):
        number = next(self.numbers)
        event = {
            "type": "message",
            "mode": "active",
            "timestamp": int(time.time() * 1000),
            "webhookEventId": f"Ev{number}",
            "deliveryContext": {"isRedelivery": False},
            "replyToken": f"token{number}",
            "source": {"type": "user", "userId": user},
            "message": {"type": "text", "id": f"in{number}", "quoteToken": "q", "text": text} | fields,
        }
        return {"destination": "Ubot", "events": [event]}

    def follow_up(self, first, text):
        return self.say(text)

    def signature(self, body, secret=SECRETS["CHAT_SECRET"]):
        return {"X-Line-Signature": base64.b64encode(hmac.digest(secret.encode(), body, "sha256")).decode()}

    def answer(self, seen):
        assert seen.headers["Authorization"] == f"Bearer {SECRETS['CHAT_TOKEN']}"
        if self.failures:
            return self.failures.pop(0)
        once = seen.json.get("replyToken") or seen.headers["X-Line-Retry-Key"]
        if any(post["once"] == once for post in self.posts):
            return (400, {}, {"message": "Invalid reply token"}) if "replyToken" in seen.json else 409
        self.posts.append(seen.json | {"once": once})
        if self.lose_answers:
            self.lose_answers -= 1
            raise ConnectionResetError
        return 200, {}, {"sentMessages": [{"id": f"out{len(self.posts)}"}]}

    def texts(self):
        return [message["text"] for post in self.posts for message in post["messages"]]


class SlackSocket:
    """The WebSocket end of Socket Mode."""

    def __init__(self):
        self.connections, self.acknowledged = [], []
        self.loop = asyncio.new_event_loop()
        threading.Thread(target=self.loop.run_forever, daemon=True).start()
        app = web.Application()
        app.router.add_get("/link", self._connect)
        self.runner, port = web.AppRunner(app, shutdown_timeout=0.1), free_port()
        self._run(self.runner.setup())
        self._run(web.TCPSite(self.runner, "127.0.0.1", port).start())
        self.url = f"ws://127.0.0.1:{port}/link?ticket=1"

    def push(self, data):
        self._run(self.connections[-1].send_json(data))

    def close(self):
        self._run(self.runner.cleanup())
        self.loop.call_soon_threadsafe(self.loop.stop)

    def _run(self, work):
        return asyncio.run_coroutine_threadsafe(work, self.loop).result(30)

    async def _connect(self, request):
        connection = web.WebSocketResponse()
        await connection.prepare(request)
        await connection.send_json({"type": "hello"})
        self.connections.append(connection)
        async for message in connection:
            self.acknowledged.append(message.json()["envelope_id"])
        return connection
