"""How a verb is declared, once, for both the quick path and Typer.

Each file in verbs/ is named for its verb. The function's name is the verb's (`dead_list` is `dead list`),
and its docstring is the help.
"""

from __future__ import annotations

from postman.lean import NamedTuple

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    Action = Callable[..., int | None]


class Flag(NamedTuple):
    """`--name` is an option, and a bare name an argument. A verb gets None, False or [] for one left out."""

    name: str
    help: str
    value: str = ""  # what its value is called; an option without one is a switch
    short: str = ""
    many: bool = False
    required: bool = False
    read: Callable[[Any], object] | None = None  # turns the text into the value, or raises BadInput
    to: str = ""  # the parameter's name, when it is not the flag's

    @property
    def option(self) -> bool:
        return self.name.startswith("-")

    @property
    def switch(self) -> bool:
        return self.option and not self.value

    @property
    def key(self) -> str:
        return self.to or self.name.lstrip("-").replace("-", "_")


# `Call` takes these, so a verb's function does not.
CONFIG = Flag("--config", "The chart, in place of the nearest postman.md.", "FILE")
HOME = Flag("--home", "The state folder.", "DIR")
TEAM = Flag("--team", "The team, in place of this pane's.", "NAME")
AS = Flag("--as", "Act as this node, or as human.", "NODE", to="as_node")
JSON = Flag("--json", "Print one JSON object.")
COMMON = (CONFIG, HOME, TEAM, AS, JSON)
BODY = (
    Flag("--message", "The body, in place of stdin.", "TEXT", short="-m"),
    Flag("--file", "Read the body from a file.", "PATH"),
)


class Verb(NamedTuple):
    name: str
    panel: str
    flags: Sequence[Flag]
    action: Action
    fails_with: int | None  # the exit code for all of postman's own failures, where the usual would mislead


VERBS: dict[str, Verb] = {}


def verb(
    panel: str, *flags: Flag, common: Sequence[Flag] = COMMON, fails_with: int | None = None
) -> Callable[[Action], Action]:
    """`panel` is Mail, Seeing, Running or Upkeep. The function returns its exit code, or None for 0."""

    def declare(action: Action) -> Action:
        name = action.__name__.rstrip("_").replace("_", " ")
        VERBS[name] = Verb(name, panel, (*flags, *common), action, fails_with)
        return action

    return declare
