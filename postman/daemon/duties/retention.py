"""Purges the agents that have been archived for longer than the trusted `retention`."""

from postman.chart.model import Node, bare_name
from postman.daemon.duties import Duty
from postman.errors import PostmanError
from postman.office.agents import archives
from postman.store import problems
from postman.store.address import postman_itself
from postman.store.problems import Trouble


class Retention(Duty):
    on_bell = False

    def tick(self, now: float) -> float:
        chart = self.office.trusted
        retention = float("inf") if chart.settings.retention is None else chart.settings.retention
        archived = [node for node in chart.nodes.values() if node.profile.archived]
        archives.forget_all_but(self.store, archived)

        def left(node: Node) -> float:
            return (
                archives.since(self.store, node) + retention - now if node.profile.archived else float("inf")
            )

        waits, troubles = {bare_name(node.name): left(node) for node in archived}, []
        for name in (name for name, wait in waits.items() if wait <= 0):
            from postman.office.agents.lifecycle import purge

            try:
                purge(
                    self.office.acting_as(postman_itself().address, "daemon"),
                    name,
                    only_if=lambda node: left(node) <= 0,
                )
            except PostmanError as error:
                cause = " ".join(error.message.split())
                troubles.append(
                    Trouble("not_purged", f"{name} is past `retention` and was not purged: {cause}")
                )
        problems.report(self.store, "retention", troubles)
        return min((wait for wait in waits.values() if wait > 0), default=float("inf"))


DUTY = Retention
