"""The listener for a chat service's signed events. Import it after `require`."""

import json
from collections.abc import Callable
from socket import socket
from typing import Any

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from postman.doors import chat, http
from postman.doors.desk import Desk
from postman.doors.gate import Gate
from postman.doors.guard import Guard
from postman.errors import MachineFault
from postman.office.office import Office


def listen(
    gate: Gate,
    own: chat.Settings,
    bound: socket,
    signed: Callable[[Headers, bytes], bool],
    take: Callable[[Office, Any], object],
) -> None:
    """`take` stores a payload and returns the JSON to answer with. Calls come one at a time, in order."""

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        try:
            payload = json.loads(await Request(scope, receive).body())
            response = JSONResponse(await desk.do(lambda office: take(office, payload)) or {})
        except (MachineFault, OSError):  # not stored, so the service must send it again
            response = JSONResponse({"error": {"code": "not_stored", "message": "try again later"}}, 503)
        except (ValueError, LookupError, TypeError, AttributeError):
            response = JSONResponse({"error": {"code": "bad_event", "message": "this is not an event"}}, 400)
        await response(scope, receive, send)

    with Desk(gate.open_office) as desk:
        http.listen(gate, Guard(app, own.listener, signed=signed, limit=chat.REQUEST_LIMIT), bound)
