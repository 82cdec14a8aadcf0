"""Who is there: this host's heartbeat, and what the others' said."""

import hashlib
import json
from dataclasses import dataclass

from postman.chart.model import Chart
from postman.doors.relay import wire
from postman.doors.relay.wire import Heartbeat
from postman.mail import exits
from postman.office.health.status import STATES
from postman.store import members, pauses, tallies
from postman.store.address import Address
from postman.store.database import Store
from postman.store.members import Member
from postman.text import one_line

BEAT = 5.0
SILENCE = 20.0


@dataclass
class Peer:
    chart: str
    crew: str
    state: str
    heard_at: float
    heard: float  # by the monotonic clock


def chart_digest(chart: Chart) -> str:
    """Of what the chart says, wherever the file lies and however it is laid out."""
    nodes = {name: node._replace(line=0) for name, node in chart.nodes.items()}
    routes = {name: sorted(recipients) for name, recipients in chart.routes.items()}
    said = [nodes, routes, chart.groups, chart.common, chart.footer, chart.settings._replace(lines={})]
    return hashlib.sha256(json.dumps(said, sort_keys=True, default=str).encode()).hexdigest()[:16]


def heartbeat(store: Store, chart: Chart, here: str) -> Heartbeat:
    def own(address: Address) -> bool:
        return exits.host_of(chart, chart.node(*address[:2])) == here

    crew, paused = [each for each in members.everyone(store) if own(each.address)], pauses.everyone(store)
    seated = {each.address[:2] for each in crew}
    for team in sorted({address.team for address in paused}):  # a node with no pane can be paused too
        nodes = [Address(team, node.name) for node in chart.agents(team) if (team, node.name) not in seated]
        crew += [Member(node) for node in nodes if own(node) and pauses.covers(paused, node)]
    crew = [each._replace(state="paused") if pauses.covers(paused, each.address) else each for each in crew]
    counts = tallies.by_node(store).items()
    return Heartbeat(
        members=[[each.address, each.state, each.detail] for each in crew],
        unread=[[address, tally.unread] for address, tally in counts if tally.unread and own(address)],
    )


class Presence:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._peers: dict[str, Peer] = {}
        self._written: dict[str, tuple[str, bool, str]] = {}
        self._written_at = float("-inf")

    def hear(self, host: str, beat: Heartbeat, now: float) -> None:
        """Raises ValueError, TypeError or BadInput for a heartbeat that makes no sense."""
        crew = {
            "members": [
                [wire.address(address), state if state in STATES else "unknown", one_line(str(detail))]
                for address, state, detail in beat.members
            ],
            "unread": [[wire.address(address), int(count)] for address, count in beat.unread],
        }
        state = "stopped" if beat.greeting == "bye" else "up"
        self._peers[host] = Peer(beat.chart, wire.encode(crew).decode(), state, self.store.now(), now)

    def is_up(self, host: str) -> bool:
        return host in self._peers and self._peers[host].state == "up"

    def write(self, own_chart: str, now: float) -> None:
        """One commit for all hosts, and none while nothing but the time has changed, up to a point."""
        for peer in self._peers.values():
            if peer.state == "up" and now - peer.heard > SILENCE:
                peer.state = "silent"
        news = {host: (peer.state, peer.chart == own_chart, peer.crew) for host, peer in self._peers.items()}
        changed = news != self._written
        if not changed and (now - self._written_at < 2 * BEAT or not any(map(self.is_up, news))):
            return
        with self.store.transaction():
            for host, (state, same, crew) in news.items():
                row = (host, state, self._peers[host].heard_at, same, crew)
                self.store.run("INSERT OR REPLACE INTO hosts VALUES (?, ?, ?, ?, ?)", *row)
            if changed:
                self.store.afterwards(self.store.folder.ring)
        self._written, self._written_at = news, now


def forget_everyone(store: Store) -> None:
    """Without a connection, nothing is known of them."""
    store.run("UPDATE hosts SET state = 'silent' WHERE state = 'up'")
