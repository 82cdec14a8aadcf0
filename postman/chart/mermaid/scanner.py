"""A cursor over a flowchart's text that knows its line and collects problems.

What Mermaid strips before it reads is blanked in place, so an offset here is an offset in the source.
Patterns in this package are possessive to keep the time linear, but never on a group: Python before 3.11.5
matches those wrongly.
"""

import re
from bisect import bisect_right

from postman.chart.model import Problem
from postman.text import one_line

MOST_PROBLEMS = 20  # of each level. A failed read may have looked far ahead, so this also bounds the time.

_FRONT_MATTER = re.compile(r"\A\s*+---[ \t]*+\n(?:[^\n]*+\n)*?[ \t]*+---[ \t]*+$", re.MULTILINE)
_ASIDE = re.compile(r"%%\{(?=\s*+\w)(?:.*?(?P<closed>\}%%)|.*)|^[^\S\n]*+%%(?P<remark>[^\n]*)", re.M | re.S)
_SPACE = re.compile(r"[^\S\n]*")


class Unreadable(Exception):
    """This statement cannot be read; the next line may be."""

    def __init__(self, at: int, message: str) -> None:
        super().__init__(message)
        self.at = at


class TooLarge(Unreadable):
    """A limit was passed, so nothing more is read."""


class Scanner:
    def __init__(self, source: str, first_line: int = 1) -> None:
        self.at = 0
        self.errors: list[Problem] = []
        self.warnings: list[Problem] = []
        self._first_line = first_line
        text = source.replace("\r\n", " \n").replace("\r", "\n").replace("\ufeff", " ")
        self._line_starts = [found.end() for found in re.finditer("\n", text)]
        self.text = _ASIDE.sub(self._aside, _FRONT_MATTER.sub(_blank, text))

    def _aside(self, found: re.Match[str]) -> str:
        if found["remark"] is None and not found["closed"]:
            self.error(found.start(), "this %%{ directive is never closed; end it with }%%")
        elif found["remark"] == "":
            self.warn(found.start(), "Mermaid does not take a bare %% as a comment; remove it or add text")
        return _blank(found)

    def peek(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        return pattern.match(self.text, self.at)

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self.text, self.at):
            self.at = found.end()
        return found

    def skip_spaces(self) -> None:
        self.take(_SPACE)

    def line_end(self, at: int) -> int:
        following = bisect_right(self._line_starts, at)
        return self._line_starts[following] - 1 if following < len(self._line_starts) else len(self.text)

    def line(self, at: int) -> int:
        return self._first_line + bisect_right(self._line_starts, at)

    def excerpt(self, at: int) -> str:
        return shown(self.text[at : min(at + 200, self.line_end(at))])

    def error(self, at: int, message: str) -> None:
        if len(self.errors) < MOST_PROBLEMS:
            self.errors.append(Problem("error", self.line(at), message))

    def warn(self, at: int, message: str) -> None:
        if len(self.warnings) < MOST_PROBLEMS:
            self.warnings.append(Problem("warning", self.line(at), message))


def shown(text: str) -> str:
    return one_line(text, 40)


def _blank(found: re.Match[str]) -> str:
    return "\n".join(" " * len(line) for line in found[0].split("\n"))
