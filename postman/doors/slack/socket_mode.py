"""Socket Mode: we dial Slack, so the office needs no public address."""

import logging
import time
from collections.abc import Callable
from contextlib import closing
from typing import Any

from slack_sdk import WebClient
from slack_sdk.errors import SlackApiError, SlackClientError
from slack_sdk.socket_mode import SocketModeClient
from slack_sdk.socket_mode.client import BaseSocketModeClient
from slack_sdk.socket_mode.request import SocketModeRequest

from postman.doors.gate import Gate, cause_of
from postman.errors import MachineFault
from postman.office.office import Office
from postman.text import one_line

log = logging.getLogger("postman")

RECONNECTING = 20.0  # the SDK gets this long, and then status says that the door is down


def listen(gate: Gate, client: WebClient, app_token: str, take: Callable[[Office, Any], object]) -> None:
    def on_request(connection: BaseSocketModeClient, request: SocketModeRequest) -> None:
        try:
            if request.type == "events_api":
                take(office, request.payload)
        except Exception as error:  # not acknowledged, so Slack sends it again
            log.error("a Slack event was not stored: %s", cause_of(error))
        else:
            connection.send_socket_mode_response({"envelope_id": request.envelope_id})

    with (
        gate.open_office() as office,
        closing(SocketModeClient(app_token, web_client=client, concurrency=1)) as socket,
    ):
        socket.socket_mode_request_listeners.append(on_request)
        try:
            socket.connect()
        except SlackApiError as error:
            cause = one_line(str(error.response.get("error")), 60)
            raise MachineFault("slack_refused", f"Slack refused the app token: {cause}") from None
        except (OSError, SlackClientError):
            raise MachineFault("slack_unreachable", "Slack cannot be reached") from None
        last_seen = time.monotonic()
        while not gate.stopping.wait(2):
            if socket.is_connected():
                last_seen = time.monotonic()
            elif time.monotonic() - last_seen > RECONNECTING:
                raise MachineFault("slack_unreachable", "the connection to Slack is lost")
