"""Writing this host's name into the store: a shell may lack POSTMAN_HOST, and a hostname may change."""

from postman.daemon.duties import Duty
from postman.mail import exits


class HostName(Duty):
    order = 0
    on_bell = False

    def tick(self, now: float) -> float:
        name = exits.this_host(self.store)
        if name in exits.hosts(self.office.chart) and not self.store.recall("host"):
            self.store.remember("host", name)
        return float("inf")


DUTY = HostName
