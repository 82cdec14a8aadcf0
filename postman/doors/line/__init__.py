"""The LINE door. It speaks plain HTTP, as the official SDK is 43 MB."""

from functools import partial

from postman.chart.fields import Fields
from postman.chart.model import Chart, Problem
from postman.doors import chat, settings
from postman.doors.courier import Courier
from postman.doors.gate import IMPORTING, Gate, hush, require, secret
from postman.doors.line import events
from postman.doors.port import bind

PORT = 8734
API = "https://api.line.me"


def read(fields: Fields) -> tuple[chat.Settings, str]:
    """The settings, and the variable that holds the channel secret."""
    fields.expect((*chat.KEYS, "channel_secret_env"))
    return chat.read(fields, PORT, API), settings.read_variable(fields, "channel_secret_env")


def problems(chart: Chart) -> list[Problem]:
    return settings.checked(chart, "line", read)


def serve(gate: Gate) -> None:
    require("chat", "starlette", "uvicorn")
    own, secret_env = settings.approved(gate, read)
    signed = partial(events.signed, secret(secret_env))
    with bind(gate, own.listener) as bound:
        with IMPORTING:
            from postman.doors import webhook
        webhook.listen(gate, own, bound, signed, partial(events.take, own))


def drain(gate: Gate) -> None:
    require("chat", "httpx")
    hush("httpx", "httpcore")
    own, _ = settings.approved(gate, read)
    with IMPORTING:
        from postman.doors.line import posting
    with posting.client(own) as line, Courier(gate, partial(posting.carry, line, own), own.give_up):
        gate.stopping.wait()
