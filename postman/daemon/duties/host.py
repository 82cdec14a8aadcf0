"""This host's name: writing it down, and giving way to a daemon that has it already."""

from postman.daemon.duties import Duty
from postman.mail import exits
from postman.office import host_name
from postman.office.health import hosts


class HostName(Duty):
    order = 85  # after the relay has asked for the name

    def tick(self, now: float) -> float:
        if exits.spans(self.office.chart):
            # A twin would run the host's cron jobs again, and win its mail whenever the other lost its link.
            if refusal := hosts.refusal(self.store):
                raise SystemExit(refusal.message)
            host_name.write_down(self.office)
        return float("inf")


DUTY = HostName
