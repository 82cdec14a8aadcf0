"""Changes to a text, given by offsets into it and applied together, so that all else stays as it was."""

import re

_LINE_END = re.compile(r"\r\n|\r|\n")
_HOLE = "\0"  # no chart holds one


class Patch:
    def __init__(self, text: str) -> None:
        self.text = text
        self.newline = found[0] if (found := _LINE_END.search(text)) else "\n"
        self._changes: list[tuple[int, int, str]] = []

    def replace(self, start: int, end: int, new: str) -> None:
        self._changes.append((start, end, new))

    def cut(self, start: int, end: int) -> None:
        """Removes a statement with its `;`, and its line if nothing else stands there."""
        separator = re.compile(r"(?:[ \t]*;)?[ \t]*").match(self.text, end)
        self.replace(start, separator.end() if separator else end, _HOLE)

    def line_start(self, at: int) -> int:
        return max(self.text.rfind("\n", 0, at), self.text.rfind("\r", 0, at)) + 1

    def line_end(self, at: int) -> int:
        return found.start() if (found := _LINE_END.search(self.text, at)) else len(self.text)

    def indent(self, at: int) -> str:
        before = self.text[self.line_start(at) : at]
        return before[: len(before) - len(before.lstrip())]

    def applied(self) -> str:
        pieces, at = [], 0
        for start, end, new in sorted(self._changes, key=lambda change: change[:2]):
            pieces += [self.text[at:start], new]
            at = end
        text = "".join(pieces) + self.text[at:]
        return re.sub(r"(?<![^\r\n])[ \t]*+\0[\0 \t]*+(?:\r\n|\r|\n|\Z)|\0", "", text)
