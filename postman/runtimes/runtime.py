"""The shape of one agent CLI's file."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from postman.runtimes.screen import Reading, Screen


@dataclass(frozen=True)
class Wishes:
    """What postman wants of one launch, whichever CLI it is."""

    args: Sequence[str] = ()


@dataclass(frozen=True)
class Launch:
    argv: Sequence[str]
    env: Mapping[str, str] = field(default_factory=dict)  # on top of the caller's own
    files: Mapping[str, str] = field(default_factory=dict)  # path -> text, to be written first


@dataclass(frozen=True)
class Runtime:
    name: str  # also its command
    package: str  # on npm
    read: Callable[[Screen], Reading]
    launch: Callable[[Wishes], Launch]
    submit: str = "\r"  # the byte that submits the composer
    submits_while_busy: bool = False  # whether that byte is harmless in a dialog that has just opened
