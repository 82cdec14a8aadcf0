"""The command line. Well-formed calls take the quick path; help, mistakes and completion go to Typer."""

from __future__ import annotations

import gc
import os
import sys

from postman.cli import verb
from postman.cli.call import on_terminal, perform

TYPE_CHECKING = False
if TYPE_CHECKING:
    from contextlib import AbstractContextManager

    from postman.store.database import Progress


COLLECT_AFTER = 20_000  # new objects; a quick command makes fewer, and would find no garbage among them


def main() -> None:
    gc.set_threshold(COLLECT_AFTER)
    # Stdout too: a hook or an MCP server may inherit the terminal on which its agent draws.
    if on_terminal() and os.isatty(2) and "--json" not in sys.argv:
        from postman.store.database import Progress

        Progress.display = _show_progress
    exit_now(run(sys.argv[1:]))


def _show_progress(step: Progress) -> AbstractContextManager[None]:
    from postman.cli.progress import showing  # only now, as it imports rich

    return showing(step)


def exit_now(code: int) -> None:
    """Flush the output and end the process."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except (OSError, ValueError, AttributeError):
            pass
    os._exit(code)  # everything is closed and flushed; tearing the interpreter down only costs time


def run(argv: list[str]) -> int:
    if parsed := verb.parse(argv):
        return perform(*parsed)
    from postman.cli import typer_app

    return typer_app.run(argv)
