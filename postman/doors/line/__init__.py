"""The LINE door. It speaks plain HTTP, as the official SDK is 43 MB."""

from functools import partial

from postman.chart.fields import Fields
from postman.chart.model import Chart, Problem
from postman.doors import chat, settings
from postman.doors.courier import Courier
from postman.doors.gate import Gate, hush, require, secret
from postman.doors.line import events

PORT = 8734
API = "https://api.line.me"


def read(fields: Fields) -> tuple[chat.Settings, str]:
    """The settings, and the variable that holds the channel secret."""
    fields.expect((*chat.KEYS, "channel_secret_env"))
    return chat.read(fields, PORT, API), settings.read_variable(fields, "channel_secret_env")


def problems(chart: Chart) -> list[Problem]:
    return settings.checked(chart, "line", read)


def serve(gate: Gate) -> None:
    require("chat", "httpx", "starlette", "uvicorn")
    hush("httpx", "httpcore")
    import httpx

    from postman.doors import webhook
    from postman.doors.line import posting

    own, secret_env = settings.approved(gate, read)
    signed = partial(events.signed, secret(secret_env))
    headers = {"Authorization": f"Bearer {secret(own.token_env)}"}
    with (
        httpx.Client(base_url=f"{own.api_url}/v2/bot/message/", headers=headers, timeout=20) as client,
        Courier(gate, partial(posting.carry, client, own), own.give_up),
    ):
        webhook.listen(gate, own, signed, partial(events.take, own))
