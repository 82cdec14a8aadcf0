"""Asking a person for a yes."""

import sys

from postman.cli.call import has_keyboard
from postman.errors import Refused


def confirmed(question: str) -> bool:
    """False when there is no terminal to ask on."""
    if not has_keyboard():
        return False
    sys.stderr.write(f"{question} [y/N] ")
    sys.stderr.flush()
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def require_yes(question: str, undone: str) -> None:
    """`undone` says what did not happen."""
    if not has_keyboard():
        raise Refused("not_approved", f"{undone}, as there is no terminal to ask on; add --yes")
    if not confirmed(question):
        raise Refused("not_approved", undone)
