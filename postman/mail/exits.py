"""Which mail leaves the office, and by which door."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from postman.chart.model import Chart, Node
    from postman.mail.envelope import Envelope
    from postman.store.database import Store


def this_host(store: Store) -> str:
    return (os.environ.get("POSTMAN_HOST") or os.uname().nodename.partition(".")[0]).lower()


def is_local(store: Store, chart: Chart, node: Node) -> bool:
    return not chart.settings.relay or node.profile.host in ("", this_host(store))


def exit_for(store: Store, chart: Chart, envelope: Envelope) -> tuple[str, str] | None:
    """The outbox's door and destination, or nothing for mail that stays in an inbox here."""
    recipient = envelope.recipient
    node = None if recipient.door else chart.node(recipient.team, recipient.node)
    if node and not is_local(store, chart, node):
        return "relay", node.profile.host
    if node and node.profile.a2a_url:
        return "a2a", node.name
    door = recipient.door or recipient.node
    return (door, recipient.node) if door in ("slack", "line") else None
