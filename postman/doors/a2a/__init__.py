"""The A2A door: the office as an agent for outside callers, and nodes that are remote agents themselves."""

from typing import NamedTuple

from postman.chart.fields import Fields
from postman.chart.model import Chart, Problem
from postman.doors import settings
from postman.doors.courier import Courier
from postman.doors.gate import IMPORTING, Gate, hush, require, secret
from postman.doors.port import bind
from postman.office.office import Office
from postman.store.address import fold
from postman.store.outbox import Parcel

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
    own = _approved(gate)
    if not own.callers:
        gate.opened.set()
        gate.stopping.wait()
        return
    tokens = settings.Tokens.of(own.callers)
    with bind(gate, own.listener) as bound:
        with IMPORTING:
            from postman.doors.a2a import web
        web.serve(gate, own, tokens, bound)


def drain(gate: Gate) -> None:
    """Tasks for remote agents, and pushes to webhooks."""
    own = _approved(gate)
    tokens = {node: secret(variable) for node, variable in own.remotes.items()}
    with IMPORTING:
        from postman.doors.a2a import following, push, remote
    remotes = remote.Remotes(tokens)

    def carry(office: Office, parcel: Parcel) -> None:
        return remotes.carry(office, parcel) if parcel.message else push.carry(office, parcel, own.push)

    with Courier(gate, carry, own.give_up):
        following.follow(gate, remotes, own.give_up)


def _approved(gate: Gate) -> Settings:
    require("a2a", "a2a", "sse_starlette", "uvicorn")
    hush("a2a", "httpx", "httpcore")
    return settings.approved(gate, read)
