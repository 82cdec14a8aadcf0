"""Purges the agents that have been archived for longer than the trusted `retention`."""

from datetime import datetime

from postman.chart.model import Node
from postman.daemon.duties import Duty
from postman.errors import PostmanError
from postman.store import problems
from postman.store.problems import Trouble


class Retention(Duty):
    on_bell = False

    def tick(self, now: float) -> float:
        chart = self.office.trusted
        retention = chart.settings.retention

        def left(node: Node) -> float:
            """`archived: true` gives no time, so it is never known to be old enough."""
            if retention is None or node.profile.archived in ("", "true"):
                return float("inf")
            return datetime.fromisoformat(node.profile.archived).timestamp() + retention - now

        troubles = []
        for name in {node.name.rpartition(":")[2] for node in chart.nodes.values() if left(node) <= 0}:
            from postman.office.agents.lifecycle import purge

            try:
                purge(self.office, name, only_if=lambda node: left(node) <= 0)
            except PostmanError as error:
                cause = " ".join(error.message.split())
                troubles.append(
                    Trouble("not_purged", f"{name} is past `retention` and was not purged: {cause}")
                )
        problems.report(self.store, "retention", troubles)
        return min((wait for wait in map(left, chart.nodes.values()) if wait > 0), default=float("inf"))


DUTY = Retention
