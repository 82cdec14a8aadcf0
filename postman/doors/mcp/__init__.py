"""The MCP door: streamable HTTP and SSE from the daemon. `postman mcp` serves the same tools over stdio."""

from typing import NamedTuple

from postman.chart.fields import Fields
from postman.chart.model import Chart, Problem
from postman.doors import settings
from postman.doors.gate import IMPORTING, Gate, require
from postman.doors.port import bind

PORT = 8731


class Settings(NamedTuple):
    listener: settings.Listener
    callers: list[settings.Caller]


def read(fields: Fields) -> Settings:
    fields.expect((*settings.LISTENER_KEYS, "callers", "team"))
    callers = settings.read_callers(fields)
    if not callers:
        fields.fault("callers", "is empty, so nobody could get in; list a `name` and a `token_env` for each")
    settings.read_team(fields)
    return Settings(settings.read_listener(fields, PORT), callers)


def problems(chart: Chart) -> list[Problem]:
    return settings.checked(chart, "mcp", read)


def serve(gate: Gate) -> None:
    require("mcp", "mcp", "uvicorn")
    own = settings.approved(gate, read)
    tokens = settings.Tokens.of(own.callers)
    with bind(gate, own.listener) as bound:
        with IMPORTING:
            from postman.doors.mcp import web
        web.serve(gate, own.listener, tokens, bound)
