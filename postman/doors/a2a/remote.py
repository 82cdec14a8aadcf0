"""A node with `a2a_url` is a remote agent: mail to it goes out as a task."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

import httpx
from a2a import types
from a2a.client import A2ACardResolver, A2AClientError, Client, ClientConfig, ClientFactory
from a2a.types import Role, TaskState
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH
from a2a.utils.errors import A2AError, InternalError

from postman.doors import dialling
from postman.doors.a2a import results
from postman.doors.courier import TryLater, Undeliverable
from postman.doors.settings import LOOPBACK, is_url
from postman.mail import message as messages
from postman.office.office import Office
from postman.store.address import Address
from postman.store.outbox import Parcel
from postman.text import one_line

TIMEOUT = 120.0  # an agent may ignore our wish that it return at once


class Remotes:
    def __init__(self, tokens: Mapping[str, str]) -> None:
        self._tokens = tokens
        self._cards: dict[str, types.AgentCard] = {}

    def carry(self, office: Office, parcel: Parcel) -> None:
        mail = messages.find(office.store, parcel.message)
        # Reminders are for agents in panes, and a cancellation goes out as CancelTask.
        if not mail or mail.kind == "notice" or results.find(office.store, mail.seq):
            return
        context, paused = results.earlier(office.store, mail)
        message = types.Message(
            message_id=mail.id,
            role=Role.ROLE_USER,
            context_id=paused.context if paused else context,
            task_id=paused.task if paused else "",
            parts=[types.Part(text=messages.body(office.store, mail))],
        )
        task = asyncio.run(self._send(*target(office, mail.recipient), message))
        results.begin(office, paused.mail if paused else mail, task)

    @asynccontextmanager
    async def client(self, node: str, url: str) -> AsyncIterator[Client]:
        """Whatever goes wrong inside the block comes out as `TryLater` or `Undeliverable`."""

        async def check(response: httpx.Response) -> None:
            dialling.check("it", response)

        token = self._tokens.get(node, "")
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        options = dialling.options(url, TIMEOUT)
        card = self._cards.pop(url, None)  # after a failure it is fetched afresh
        try:
            async with httpx.AsyncClient(
                headers=headers, event_hooks={"response": [check]}, **options
            ) as web:
                card = card or await _card(web, url)
                bindings = ["JSONRPC", "HTTP+JSON"]
                config = ClientConfig(False, True, web, supported_protocol_bindings=bindings)
                yield ClientFactory(config).create(card)
        except (A2AClientError, InternalError) as error:
            if isinstance(error.__cause__, httpx.TransportError):
                raise dialling.unreachable("it", error.__cause__) from None
            raise TryLater("it answered with an internal error, or not in A2A") from None
        except A2AError as error:
            words = error.message.replace(token, "(token)") if token else error.message
            raise Undeliverable(f"it refused: {one_line(words, 200)}") from None
        self._cards[url] = card

    async def _send(self, node: str, url: str, message: types.Message) -> types.Task:
        async with self.client(node, url) as client:
            request = types.SendMessageRequest(message=message)
            (response,) = [each async for each in client.send_message(request)]
        if response.HasField("task"):
            return response.task
        answered = types.TaskStatus(state=TaskState.TASK_STATE_COMPLETED, message=response.message)
        return types.Task(context_id=response.message.context_id, status=answered)


def target(office: Office, address: Address) -> tuple[str, str]:
    """The node's name and its approved URL."""
    node = office.trusted.node(address.team, address.node)
    if not node or not node.profile.a2a_url:
        raise Undeliverable("it no longer has an approved `a2a_url`")
    return node.name, node.profile.a2a_url


async def _card(web: httpx.AsyncClient, url: str) -> types.AgentCard:
    """Only the approved origin is dialled, and only it gets the token, whatever the card says."""
    base, _, name = url.rpartition("/") if url.endswith(".json") else (url, "", AGENT_CARD_WELL_KNOWN_PATH)
    card = await A2ACardResolver(web, base, name).get_agent_card()
    usable = [
        each
        for each in card.supported_interfaces
        if each.protocol_binding in ("JSONRPC", "HTTP+JSON")
        and is_url(each.url)
        and _place(each.url) == _place(url)
    ]
    if not usable:
        raise Undeliverable("its card offers no JSON-RPC or HTTP+JSON at the host and port of its `a2a_url`")
    offered = types.AgentCard(supported_interfaces=usable)
    card.ClearField("supported_interfaces")
    card.MergeFrom(offered)
    return card


def _place(url: str) -> tuple[str, str, int]:
    scheme, host, port = dialling.origin(url)
    return scheme, LOOPBACK[0] if host in LOOPBACK else host, port
