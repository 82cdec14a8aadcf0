"""The shape of one agent CLI's file."""

from __future__ import annotations

import json
import shlex
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from postman.runtimes.screen import Reading, Screen

# What an agent may run unasked. None of these starts a program, changes the chart or approves anything.
MAIL_VERBS = ("send", "reply", "pop", "ask", "wait", "inbox", "show", "unread", "cancel", "reject")
READING_VERBS = ("status", "whoami", "check", "thread", "search", "log", "graph")
SHIM_VERBS = ("send-heredoc", "pop", "get-status", "get-status-oneline", "inspect-input", "inspect-message")
PERMITTED = (
    *(f"postman {verb}" for verb in MAIL_VERBS + READING_VERBS),
    *(f"tmux-a2a-postman {verb}" for verb in (*SHIM_VERBS, "inspect-command-approvals", "version")),
)

HOOK_SECONDS = 600  # generous, so that a turn hook's own limit is the one that counts


@dataclass(frozen=True)
class Wishes:
    """What postman wants of one launch, whichever CLI it is."""

    folder: Path  # for this member's launch files; no sandbox can write there
    environ: Mapping[str, str]
    postman: Sequence[str]  # the command that hooks call
    briefing: str
    writable: Sequence[str] = ()  # folders that a sandbox must let the agent write
    args: Sequence[str] = ()
    resume: str = ""  # the conversation to go on with
    allowed_mcp: Sequence[str] | None = None
    turn_hooks: Collection[str] = ()  # the chart's events, for those that are too costly to wire always

    def hook(self, event: str, agent: str) -> str:
        """The same line for every member: Codex asks a person about each line that it has not seen."""
        return shlex.join([*self.postman, "hook", event, "--agent", agent])


@dataclass(frozen=True)
class Launch:
    argv: Sequence[str]
    env: Mapping[str, str] = field(default_factory=dict)  # on top of the caller's own
    files: Mapping[Path, str] = field(default_factory=dict)  # to be written first
    links: Mapping[Path, Path] = field(default_factory=dict)  # likewise, each to its target


@dataclass(frozen=True)
class Ailment:
    """A setting of the user's own that keeps postman from working."""

    check: str  # hooks or sandbox
    message: str
    fix: str


@dataclass(frozen=True)
class Runtime:
    name: str  # also its command
    package: str  # on npm
    read: Callable[[Screen], Reading]
    launch: Callable[[Wishes], Launch]
    ailments: Callable[[Mapping[str, str], Sequence[str]], Iterable[Ailment]]  # given environment and args
    submit: str = "\r"  # the byte that submits the composer
    resumes_late: bool = False  # until its first hook, a prompt would miss the conversation being resumed
    submits_while_busy: bool = False  # whether that byte is harmless in a dialog that has just opened
    flicker: float = 0  # for how many seconds it may look idle between two steps of one turn


def home_of(environ: Mapping[str, str]) -> Path:
    return Path(environ.get("HOME") or Path.home())


def setting(path: Path, *keys: str) -> Any:
    """A value from one of the user's JSON files, or None if either is missing or unreadable."""
    try:
        value = json.loads(path.read_bytes())
        for key in keys:
            value = value[key]
    except (OSError, ValueError, LookupError, TypeError):
        return None
    return value
