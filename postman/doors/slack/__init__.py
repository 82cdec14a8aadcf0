"""The Slack door, by Socket Mode or by the Events API."""

import time
from functools import partial
from typing import NamedTuple

from postman.chart.fields import Fields
from postman.chart.model import Chart, Problem
from postman.doors import chat, settings
from postman.doors.courier import Courier
from postman.doors.gate import IMPORTING, Gate, hush, require, secret
from postman.doors.port import bind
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
    own = _approved(gate)
    key = secret(own.app_token_env or own.signing_secret_env)
    take = partial(events.take, own.common, own.mention_only)
    if own.app_token_env:
        gate.opened.set()
        with IMPORTING:
            from postman.doors.slack import posting, socket_mode
        return socket_mode.listen(gate, posting.client(own.common), key, take)
    with bind(gate, own.common.listener) as bound:
        with IMPORTING:
            from postman.doors import webhook
        return webhook.listen(gate, own.common, bound, partial(events.signed, key, time.time), take)


def drain(gate: Gate) -> None:
    own = _approved(gate).common
    with IMPORTING:
        from postman.doors.slack import posting
    with Courier(gate, partial(posting.carry, posting.client(own), own), own.give_up):
        gate.stopping.wait()


def _approved(gate: Gate) -> Settings:
    require("chat", "slack_sdk", "starlette", "uvicorn")
    hush("slack_sdk")
    return settings.approved(gate, read)
