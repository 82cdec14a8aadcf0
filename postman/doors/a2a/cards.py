"""Agent cards, made from the chart: one for the office, and one for each node that outsiders may reach."""

import os
from collections.abc import Mapping
from urllib.parse import quote

from a2a import types

import postman
from postman.chart.model import Node
from postman.doors.a2a.parts import MEDIA_TYPES
from postman.doors.outsiders import reachable
from postman.office.office import Office
from postman.store.address import fold

VERSIONS = ("1.0", "0.3")


def card(office: Office, name: str, base_url: str, push: bool) -> types.AgentCard | None:
    """The office's own card has no `name`. Contracts stay inside: a card shows only the one-line role."""
    nodes, name = reachable(office), fold(name)
    if not name:
        project = os.path.basename(office.place.project) or "postman"
        about = f"The agents of {project}. Name one in `metadata.to`, or leave it out to reach the entry."
        return _card(project, about, f"{base_url}/", nodes, push)
    if name not in nodes:
        return None
    return _card(
        name, _role(name, nodes[name]), f"{base_url}/agents/{quote(name)}/", {name: nodes[name]}, push
    )


def _role(name: str, node: Node) -> str:
    return node.role or f"The team's {name}."


def _card(name: str, about: str, url: str, nodes: Mapping[str, Node], push: bool) -> types.AgentCard:
    bearer = types.SecurityScheme(http_auth_security_scheme=types.HTTPAuthSecurityScheme(scheme="Bearer"))
    return types.AgentCard(
        name=name,
        description=about,
        version=postman.__version__,
        supported_interfaces=[
            types.AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version=version)
            for version in VERSIONS
        ],
        capabilities=types.AgentCapabilities(streaming=True, push_notifications=push),
        security_schemes={"bearer": bearer},
        security_requirements=[types.SecurityRequirement(schemes={"bearer": types.StringList()})],
        default_input_modes=MEDIA_TYPES,
        default_output_modes=MEDIA_TYPES[:2],
        skills=[
            types.AgentSkill(id=each, name=each, description=_role(each, node), tags=[each])
            for each, node in nodes.items()
        ],
    )
