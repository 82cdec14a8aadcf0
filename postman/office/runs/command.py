"""A command that someone wants to run, and running it with its output both passed on and kept."""

from __future__ import annotations

import json
import os
import selectors
import shlex
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TextIO

from postman.errors import BadInput
from postman.mail.draft import storable
from postman.text import one_line

Sink = Callable[[bytes], object]
LINGER = 0.2  # a child that the command left in the background may hold its output open for ever


class Command(NamedTuple):
    argv: Sequence[str]
    folder: str  # a real, absolute path
    label: str = ""
    category: str = ""
    reason: str = ""

    @property
    def line(self) -> str:
        """As a shell would read it."""
        return storable(shlex.join(self.argv))

    def same_as(self, other: Command) -> bool:
        """The reason may differ."""
        this, that = (each._replace(argv=list(each.argv), reason="") for each in (self, other))
        return this == that

    def to_json(self) -> str:
        return json.dumps(self._asdict())

    @staticmethod
    def from_json(text: str) -> Command:
        return Command(**json.loads(text))


def sink(stream: TextIO) -> Sink:
    def pass_on(data: bytes) -> None:
        if buffer := getattr(stream, "buffer", None):
            buffer.write(data)
        else:
            stream.write(data.decode(errors="replace"))
        stream.flush()

    return pass_on


def check(command: Command) -> None:
    """Refuse what cannot start, before an approver is troubled with it."""
    if not os.path.isdir(command.folder):
        raise BadInput("no_folder", f"the command's folder {command.folder} is gone")
    program = command.argv[0]
    if not shutil.which(os.path.join(command.folder, program) if "/" in program else program):
        advice = "; for a shell line, write `-- sh -c 'LINE'`" if " " in program else ""
        raise BadInput(
            "no_program", f"{one_line(shlex.quote(program), 80)} is not a program that can be run{advice}"
        )


def execute(command: Command, out: Sink, err: Sink, keep: Sink) -> int:
    """Returns the exit code as a shell gives it. `keep` gets both streams, in the order that they came."""
    process = subprocess.Popen(
        command.argv,
        cwd=command.folder,
        env=os.environ | {"PWD": command.folder},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )
    with _passing_signals(process), process:
        _relay(process, out, err, keep)
    return process.returncode if process.returncode >= 0 else 128 - process.returncode


def _relay(process: subprocess.Popen[bytes], out: Sink, err: Sink, keep: Sink) -> None:
    assert process.stdout
    assert process.stderr
    with selectors.DefaultSelector() as streams:
        streams.register(process.stdout, selectors.EVENT_READ, (process.stdout, out))
        streams.register(process.stderr, selectors.EVENT_READ, (process.stderr, err))
        give_up = float("inf")
        while streams.get_map():
            last_round = time.monotonic() > give_up
            if process.poll() is not None:
                give_up = min(give_up, time.monotonic() + LINGER)
            for key, _ in streams.select(LINGER):
                pipe, sink = key.data
                data = os.read(key.fd, 1 << 20)  # all that a pipe can hold
                keep(data)
                if not (data and _passed_on(sink, data)):
                    streams.unregister(pipe)
                    pipe.close()
            if last_round:
                return


def _passed_on(sink: Sink, data: bytes) -> bool:
    try:
        sink(data)
    except OSError:  # as after `| head`: the command then meets the closed pipe, as it would without us
        return False
    return True


@contextmanager
def _passing_signals(process: subprocess.Popen[bytes]) -> Iterator[None]:
    """Outlive the command, so that an interrupted run is recorded too."""

    def pass_on(number: int, _: object) -> None:
        if number != signal.SIGINT or not _in_foreground():  # a terminal sends Ctrl-C to both of us
            process.send_signal(number)

    main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if main else ()
    before = {number: signal.signal(number, pass_on) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _in_foreground() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
