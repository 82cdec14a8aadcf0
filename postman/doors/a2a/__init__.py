"""The A2A door: the office as an agent for outside callers, and nodes that are remote agents themselves."""

from contextlib import nullcontext
from typing import NamedTuple

from postman.chart.fields import Fields
from postman.chart.model import Chart, Problem
from postman.doors import settings
from postman.doors.gate import Gate, hush, require, secret
from postman.doors.port import bind
from postman.store.address import fold

PORT = 8732
TIMEOUT = 600.0
KEYS = (*settings.LISTENER_KEYS, "callers", "team", "public_cards", "push", "timeout", "remotes", "give_up")


class Settings(NamedTuple):
    listener: settings.Listener
    callers: list[settings.Caller]  # with none, nothing listens
    team: str
    public_cards: bool
    push: list[str]  # the URLs that a webhook must be under
    timeout: float  # for a blocking send
    remotes: dict[str, str]  # a node with `a2a_url` -> the variable that holds its token
    give_up: float


def read(fields: Fields) -> Settings:
    fields.expect(KEYS)
    push = fields.texts("push")
    if not all(settings.is_url(url) and not set(url) & set("*?#") for url in push):
        fields.fault("push", "must list whole http:// or https:// URLs, with no wildcard or query")
    remotes = [each.expect(("node", "token_env")) for each in fields.each("remotes", "a remote agent")]
    callers = settings.read_callers(fields)
    if not callers and (not fields.values or fields.values.keys() - {"remotes", "give_up"}):
        fields.fault("callers", "is empty, so nothing listens; list a `name` and a `token_env`", "warning")
    return Settings(
        listener=settings.read_listener(fields, PORT),
        callers=callers,
        team=settings.read_team(fields),
        public_cards=fields.flag("public_cards"),
        push=push,
        timeout=fields.duration("timeout") or TIMEOUT,
        remotes={fold(each.required("node")): settings.read_variable(each, "token_env") for each in remotes},
        give_up=settings.read_give_up(fields),
    )


def problems(chart: Chart) -> list[Problem]:
    def check(fields: Fields) -> None:
        for name in filter(None, read(fields).remotes):
            if name not in chart.nodes or not chart.nodes[name].profile.a2a_url:
                fields.fault("remotes", f"names `{name}`, which is not a node with `a2a_url`", "warning")

    return settings.checked(chart, "a2a", check)


def serve(gate: Gate) -> None:
    require("a2a", "a2a", "sse_starlette", "uvicorn")
    hush("a2a", "httpx", "httpcore")
    own = settings.approved(gate, read)
    tokens = settings.Tokens.of(own.callers)
    remote_tokens = {node: secret(variable) for node, variable in own.remotes.items()}
    with bind(own.listener) if own.callers else nullcontext() as bound:
        gate.opened.set()
        from postman.doors.a2a import outgoing

        with outgoing.running(gate, own, remote_tokens):
            if bound:
                from postman.doors.a2a import web

                web.serve(gate, own, tokens, bound)
            gate.stopping.wait()
