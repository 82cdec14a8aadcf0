"""The URLs: JSON-RPC at / and at /agents/NODE/, each with its card under it."""

import os
from contextlib import suppress
from email.utils import formatdate
from hashlib import sha256
from socket import socket

from a2a.server.context import ServerCallContext
from a2a.server.request_handlers.response_helpers import agent_card_to_dict, build_error_response
from a2a.server.routes import DefaultServerCallContextBuilder
from a2a.server.routes.jsonrpc_dispatcher import JsonRpcDispatcher
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH, VERSION_HEADER
from a2a.utils.errors import ContentTypeNotSupportedError, VersionNotSupportedError
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from postman.doors import http
from postman.doors.a2a import Settings, cards
from postman.doors.a2a.handler import Handler
from postman.doors.desk import Desk
from postman.doors.gate import Gate
from postman.doors.guard import CALLER, Guard
from postman.doors.settings import Tokens
from postman.store.address import Address

CARD_PATHS = (AGENT_CARD_WELL_KNOWN_PATH, "/.well-known/agent.json")  # older clients ask for the second


class _Contexts(DefaultServerCallContextBuilder):
    def build(self, request: Request) -> ServerCallContext:
        """The SDK reads the version only from the header, and lets any minor one pass."""
        version = request.headers.get(VERSION_HEADER) or request.query_params.get(VERSION_HEADER, "")
        if version and ".".join(version.split(".")[:2]) not in cards.VERSIONS:
            raise VersionNotSupportedError(f"this office speaks A2A {' and '.join(cards.VERSIONS)}")
        context = super().build(request)
        context.state["headers"][VERSION_HEADER] = version
        context.state.update(caller=request.scope[CALLER], node=request.path_params.get("node", ""))
        return context


class Site:
    def __init__(self, desk: Desk, settings: Settings, chart_path: str) -> None:
        self.desk = desk
        self.chart_path = chart_path
        self.settings = settings
        self._dispatcher = JsonRpcDispatcher(Handler(desk, settings), _Contexts(), enable_v0_3_compat=True)

    def app(self) -> Starlette:
        calls = [
            Route(path, self.call, methods=["POST"]) for path in ("/", "/agents/{node}", "/agents/{node}/")
        ]
        shown = [Route(base + path, self.card) for base in ("", "/agents/{node}") for path in CARD_PATHS]
        return Starlette(routes=[*calls, *shown])

    async def call(self, request: Request) -> Response:
        media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        if media_type not in ("application/json", "application/a2a+json"):
            error = ContentTypeNotSupportedError("send the request as Content-Type: application/json")
            return JSONResponse(build_error_response(None, error))
        await request.body()  # all that `receive` can give after this is a hang-up
        return await http.unless(request.receive(), self._dispatcher.handle_requests(request)) or Response()

    async def card(self, request: Request) -> Response:
        own, name = self.settings, request.path_params.get("node", "")
        base_url = own.listener.url or f"http://{request.headers['host']}"
        anyone = Address(own.team, "a2a/anyone")
        card = await self.desk.do(
            lambda office: cards.card(office.acting_as(anyone, "a2a"), name, base_url, bool(own.push))
        )
        if not card:
            return JSONResponse({"error": {"code": "unknown_node", "message": "there is no such agent"}}, 404)
        response = JSONResponse(agent_card_to_dict(card))
        tag = f'"{sha256(response.body).hexdigest()[:32]}"'
        headers = {
            "ETag": tag,
            "Cache-Control": f"{'public' if own.public_cards else 'private'}, max-age=60",
        }
        with suppress(OSError):
            headers["Last-Modified"] = formatdate(os.path.getmtime(self.chart_path), usegmt=True)
        if tag in request.headers.get("if-none-match", ""):
            return Response(status_code=304, headers=headers)
        response.headers.update(headers)
        return response


def serve(gate: Gate, settings: Settings, tokens: Tokens, bound: socket) -> None:
    def public(path: str) -> bool:
        return settings.public_cards and path.endswith(CARD_PATHS)

    with Desk(gate.open_office) as desk:
        site = Site(desk, settings, gate.place.chart)
        http.listen(gate, Guard(site.app(), settings.listener, tokens, public=public), bound)
