"""What the daemon hands to a door.

A door is the module `postman.doors.NAME`. Importing it needs no extra, and it has these functions:

    problems(chart) -> list[Problem]   faults in its settings, for `check`
    serve(gate) -> None                runs in a thread of its own until `gate.stopping` is set
    drain(gate) -> None                optional, and likewise: sends what waits in the outbox

If either raises, status shows why and the daemon starts it again after a while. The other carries on.
"""

import importlib
import logging
import os
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from postman.chart.model import Chart, Problem
from postman.errors import BadInput, MachineFault, PostmanError
from postman.mail import exits
from postman.office.caller import team_name
from postman.office.office import Office
from postman.office.place import Place
from postman.store.address import MAIN
from postman.text import one_line

IMPORTING = threading.Lock()  # two threads in one SDK's circular imports could each see half of it


@dataclass(frozen=True)
class Gate:
    name: str
    place: Place
    settings: Mapping[str, Any]  # this door's part of the front matter, as a person approved it
    stopping: threading.Event = field(default_factory=threading.Event)
    opened: threading.Event = field(default_factory=threading.Event)  # its port is taken, or it has failed

    def open_office(self) -> Office:
        """A connection of its own, for one thread."""
        return Office(self.place, team_name(str(self.settings.get("team") or MAIN)), door=self.name)


def configured(chart: Chart) -> dict[str, Mapping[str, Any]]:
    """The doors that this chart needs, each with its settings."""
    doors = {name: settings or {} for name, settings in chart.settings.doors.items()}
    if any(node.profile.a2a_url for node in chart.nodes.values()):
        doors.setdefault("a2a", {})  # nothing listens, but mail goes out
    return doors | ({"relay": chart.settings.relay} if chart.settings.relay else {})


def door(name: str) -> ModuleType:
    return importlib.import_module(f"postman.doors.{name}")


def jobs(name: str) -> list[Callable[[Gate], None]]:
    return [getattr(door(name), job) for job in ("serve", "drain") if hasattr(door(name), job)]


def problems(chart: Chart) -> list[Problem]:
    names = {*configured(chart), *([exits.RELAY] if exits.spans(chart) else [])}
    return [problem for name in sorted(names) for problem in door(name).problems(chart)]


def require(extra: str, *modules: str) -> None:
    if not all(find_spec(module) for module in modules):
        install = f"pip install '.[{extra}]'"
        raise MachineFault(
            "missing_extra", f"this needs tmux-postman[{extra}]: run `{install}` in postman's checkout"
        )


def secret(variable: str) -> str:
    """The value behind a key that ends in `_env`."""
    if not (value := os.environ.get(variable, "").strip()):
        raise BadInput(
            "missing_secret", f"{variable} is not set; export it, then run `postman stop` and `postman start`"
        )
    return value


def cause_of(error: BaseException) -> str:
    """Only our own words are shown: a library's may quote a URL or a header with a secret in it."""
    if isinstance(error, BaseExceptionGroup):
        return cause_of(error.exceptions[0])
    return one_line(str(error), 500) if isinstance(error, PostmanError) else type(error).__name__


def hush(*libraries: str) -> None:
    """Keep these out of the daemon's log, for the same reason."""
    for name in () if os.environ.get("POSTMAN_DEBUG") else libraries:
        logging.getLogger(name).handlers = [logging.NullHandler()]
        logging.getLogger(name).propagate = False
