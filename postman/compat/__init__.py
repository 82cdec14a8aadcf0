"""The `tmux-a2a-postman` command: its verbs, flags, JSON keys and exit codes, over the same office."""

from __future__ import annotations

import sys

from postman.cli import leave
from postman.cli.call import perform, report
from postman.compat import flags
from postman.errors import BadInput
from postman.text import nearest, one_line

# Each verb's module, which declares it.
MODULES = {
    "send-heredoc": "send",
    "pop": "pop",
    "get-status": "status",
    "get-status-oneline": "status",
    "inspect-input": "inspection",
    "inspect-message": "inspection",
    "execute-bash": "approvals",
    "inspect-command-approvals": "approvals",
    "start": "running",
    "stop": "running",
    "version": "running",
}


def main() -> None:
    leave(run(sys.argv[1:]))


def run(argv: list[str]) -> int:
    name, *words = flags.verb_first(argv)
    name = "version" if name in ("--version", "-version") else name
    if name == "help" or name in flags.HELP:
        if words and words[0] in MODULES:
            return run([words[0], "--help"])
        print("Usage: tmux-a2a-postman VERB [--help], served by postman\n\n  " + "\n  ".join(MODULES))
        return 0
    try:
        if name not in MODULES:
            guess = nearest(name, MODULES)
            fix = f"did you mean {guess}?" if guess else "see `tmux-a2a-postman help`"
            raise BadInput("usage", f"there is no verb {one_line(name, 60)}; {fix}")
        __import__(f"{__name__}.{MODULES[name]}")
        values = flags.read(flags.VERBS[name], words)
        if values and values["session"] and name != "start":
            from postman.compat.windows import team_of

            values["team"] = team_of(values["session"], values["config"])
    except BadInput as mistake:
        report(mistake, None, None)
        return 1
    if values is None:
        print(flags.usage(flags.VERBS[name]))
        return 0
    return perform(flags.VERBS[name], values)
