"""The Slack door, by Socket Mode or by the Events API."""

import time
from functools import partial
from typing import NamedTuple

from postman.chart.fields import Fields
from postman.chart.model import Chart, Problem
from postman.doors import chat, settings
from postman.doors.courier import Courier
from postman.doors.gate import Gate, hush, require, secret
from postman.doors.slack import events

PORT = 8733
API = "https://slack.com/api"


class Settings(NamedTuple):
    common: chat.Settings
    app_token_env: str  # for Socket Mode
    signing_secret_env: str  # for the Events API
    mention_only: bool


def read(fields: Fields) -> Settings:
    own_keys = ("app_token_env", "signing_secret_env", "mention_only")
    fields.expect((*chat.KEYS, *own_keys), {"bot_token_env": "token_env"})
    app_token, signing_secret = (settings.read_variable(fields, key, required=False) for key in own_keys[:2])
    if bool(app_token) == bool(signing_secret):
        choice = "either `app_token_env` (Socket Mode) or `signing_secret_env` (Events API)"
        fields.report("error", fields.start, f"{fields.where} needs {choice}")
    return Settings(chat.read(fields, PORT, API), app_token, signing_secret, fields.flag("mention_only"))


def problems(chart: Chart) -> list[Problem]:
    return settings.checked(chart, "slack", read)


def serve(gate: Gate) -> None:
    require("chat", "slack_sdk", "starlette", "uvicorn")
    hush("slack_sdk")
    from slack_sdk import WebClient

    from postman.doors import webhook
    from postman.doors.slack import posting, socket_mode

    own = settings.approved(gate, read)
    client = WebClient(secret(own.common.token_env), f"{own.common.api_url}/", retry_handlers=[])
    key = secret(own.app_token_env or own.signing_secret_env)
    take = partial(events.take, own.common, own.mention_only)
    with Courier(gate, partial(posting.carry, client, own.common), own.common.give_up):
        if own.app_token_env:
            socket_mode.listen(gate, client, key, take)
        else:
            webhook.listen(
                gate, own.common, lambda headers, body: events.signed(key, headers, body, time.time()), take
            )
