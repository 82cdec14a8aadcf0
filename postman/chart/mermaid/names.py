"""What a node or a group may be called."""

import re
import unicodedata

from postman.chart.mermaid.scanner import shown

LONGEST = 64

# Mermaid's lexer finds these words at the start of a name, and then cannot draw the chart.
KEYWORD = re.compile(
    r"\d*+(?:(?:end|graph|flowchart|subgraph|style|linkStyle|classDef|class|interpolate|swimlane-beta"
    r"|_self|_blank|_parent|_top)\b|(?:call|click|href)$)",
    re.ASCII,
)


def fold(spelling: str) -> str:
    return unicodedata.normalize("NFC", spelling.lower())


def _allowed(char: str) -> bool:
    return char in "_-." or char.isalnum() or unicodedata.category(char).startswith("M")


def slug(title: str) -> str:
    """The valid name nearest to any text; empty if the text has no letter or digit."""
    plain = re.sub(r"<[^<>]*>", " ", fold(title[: LONGEST * 8]))
    words = "".join(char if _allowed(char) else " " for char in plain).split()
    return "-".join(word for word in words if word.strip("-.")).lstrip("-.")[:LONGEST]


def fault(spelling: str) -> str:
    """Why no node may have this name, and what to write; empty if one may."""
    name, quoted = fold(spelling), f"`{shown(spelling)}`"
    parts = name.split(":", 1)
    if any(len(part) > LONGEST for part in parts):
        return f"the name {quoted} is longer than {LONGEST} characters; shorten it"
    if parts[-1] == "postman":
        return "`postman` is the name of postman's own mail; give this node another"
    if joint := next((char for char in "&," if char in name), ""):
        apart = shown(" & ".join(spelling.split(joint)))
        return f"Mermaid draws {quoted} as one node; for several, write `{apart}`"
    if all(part and part[0] not in ".-" and all(map(_allowed, part)) for part in parts):
        return ""
    return (
        f"{quoted} is not a name (letters, digits, _, - and ., not starting with . or -); "
        f'write `{slug(spelling) or "name"}["{shown(spelling)}"]`'
    )
