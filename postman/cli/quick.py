"""The quick path. Importing Typer takes several times as long as a whole `send`.

It accepts only what it is sure of, and says nothing about the rest: Typer words every mistake.
"""

from __future__ import annotations

from postman.cli.verb import VERBS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from postman.cli.verb import Flag, Verb


def parse(argv: Sequence[str]) -> tuple[Verb, dict[str, Any]] | None:
    verb = find(argv)
    values = read(verb.flags, argv[len(verb.name.split()) :]) if verb else None
    return (verb, values) if verb and values is not None else None


def find(argv: Sequence[str]) -> Verb | None:
    if not (argv and argv[0].isascii() and argv[0].isalpha()):
        return None
    module = "postman.cli.verbs." + ("import_" if argv[0] == "import" else argv[0])
    try:
        __import__(module)
    except ModuleNotFoundError as error:
        if error.name != module:
            raise
    return VERBS.get(argv[0]) or VERBS.get(" ".join(argv[:2]))


def read(flags: Sequence[Flag], words: Sequence[str]) -> dict[str, Any] | None:
    values: dict[str, Any] = {flag.key: [] if flag.many else False if flag.switch else None for flag in flags}
    options = {name: flag for flag in flags if flag.option for name in (flag.name, flag.short)}
    arguments: list[str] = []
    rest = iter(words)
    for word in rest:
        if word == "--" or word == "-" or not word.startswith("-"):
            arguments += rest if word == "--" else [word]
            continue
        name, equals, inline = word.partition("=") if word.startswith("--") else (word, "", "")
        flag = options.get(name)
        if not flag or (flag.switch and equals):
            return None
        value = True if flag.switch else inline if equals else next(rest, None)
        if value is None:
            return None
        values[flag.key] = [*values[flag.key], value] if flag.many else value
    for flag in flags:
        if not flag.option and arguments:
            values[flag.key], arguments = (arguments, []) if flag.many else (arguments[0], arguments[1:])
    missing = any(flag.required and values[flag.key] in (None, []) for flag in flags)
    return None if arguments or missing else values
