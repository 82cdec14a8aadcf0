"""The node token: a name, then perhaps a shape with its label, `:::class` and `@{ data }`."""

import re
from typing import NamedTuple

from postman.chart.mermaid.names import KEYWORD
from postman.chart.mermaid.scanner import Scanner, Unreadable, shown

# Wider than a valid name, so that the whole of a bad one can be shown.
WORD = r"(?:[^\s\[\](){}<>|;=~@:&%\"-]++|-(?![-.>])|:(?!::)|%(?!%)|&(?=\w))+"
_NAME = re.compile(rf'(?P<bare>{WORD})|"(?P<quoted>[^"\n]++)"')
_DRESSED = re.compile(r"[^\S\n]*+[\[({>:@]")
_CLASS = re.compile(rf"(?P<gap>[^\S\n]*+):::(?P<gap2>[^\S\n]*+)(?P<names>{WORD})")
_DATA = re.compile(r'@\{(?P<data>(?:"[^"]*+"|[^"}]++)*)(?P<closed>\})?')
_DATA_LABEL = re.compile(r"""\blabel"?:\s*+(?:"([^"]*+)"|'([^']*+)'|([^,\n]*+))""")
_OPENER = re.compile(
    r"(?P<gap>[^\S\n]*+)(?P<opener>\(\(\(|\(\(|\(\[|\(-|\(|\[[\[(/\\]|\[\|[^|\n]*+\||\[|\{\{|\{|>)"
)
_CLOSERS = {
    "(((": r"\)\)\)",
    "((": r"\)\)",
    "([": r"\]\)",
    "(-": r"(?:-|(?<=-))\)",
    "(": r"\)",
    "[[": r"\]\]",
    "[(": r"\)\]",
    "[": r"\]",
    "{{": r"\}\}",
    "{": r"\}",
    ">": r"\]",
}
_LABELS = {
    opener: re.compile(rf'(?P<label>"[^"]++"[^\[\](){{}}|"]*+|[^\[\](){{}}|"]++){closer}')
    for opener, closer in _CLOSERS.items()
}
_LABELS["[/"] = _LABELS["[\\"] = re.compile(r'(?P<label>(?>(?:"[^"]++")?)[^\[\](){}]++)(?<=[/\\])\]')
_BRACKET = re.compile(r'"[^"\n]*+"|[\[\](){}]')
# Mermaid reads a name in pieces, and looks for a link at the start of each.
_LOOSE_LAST_LETTER = re.compile(r"(?:^[0-9]|[^\x00-\x7f]|:)[0-9]*+[ox]$")
_LINK_AHEAD = re.compile(r"--|==|-\.")


class Mention(NamedTuple):
    """A name where it stands in the source. It may turn out to be a node, a subgraph or a link's id."""

    spelling: str
    start: int
    end: int  # after the shape and classes
    name_start: int
    label: str | None = None
    classes: tuple[str, ...] = ()

    @property
    def name_end(self) -> int:
        return self.name_start + len(self.spelling)


def read_node(scanner: Scanner) -> Mention | None:
    name = scanner.take(_NAME)
    if not name:
        return None
    spelling = name["bare"] or name["quoted"]
    _check_spelling(scanner, name)
    name_start = name.start(name.lastgroup or 0)
    if not scanner.peek(_DRESSED):
        return Mention(spelling, name.start(), scanner.at, name_start)
    early = read_classes(scanner)
    label = read_label(scanner)
    if early and label is not None:
        scanner.warn(name.start(), "Mermaid wants the class after the label; write `name[label]:::class`")
    classes = early + read_classes(scanner)
    label = _read_data(scanner) or label
    classes += read_classes(scanner)
    return Mention(spelling, name.start(), scanner.at, name_start, label, classes)


def _check_spelling(scanner: Scanner, name: re.Match[str]) -> None:
    at, bare = name.start(), name["bare"]
    if not bare:
        scanner.warn(at, f"Mermaid cannot draw a name in quotes; remove them from {shown(name[0])}")
    elif bare == "end":
        raise Unreadable(
            at, "`end` closes a subgraph, so Mermaid cannot draw a node of that name; write `End`"
        )
    elif (word := KEYWORD.match(bare)) and (word[0] not in ("call", "click", "href") or _spaced(scanner)):
        scanner.warn(
            at,
            f"Mermaid cannot draw a name that starts with `{word[0]}`; write `{shown(bare.title())}`",
        )
    elif _LOOSE_LAST_LETTER.search(bare) and scanner.peek(_LINK_AHEAD):
        raise Unreadable(
            at, f"Mermaid takes the last letter of `{shown(bare)}` for a part of the link; add a space"
        )
    elif bare in ("o", "x") and scanner.peek(_LINK_AHEAD):
        scanner.warn(at, f"Mermaid takes this `{bare}` for a part of the link; put a space after it")


def _spaced(scanner: Scanner) -> bool:
    return not scanner.text[scanner.at : scanner.at + 1].strip()


def read_classes(scanner: Scanner) -> tuple[str, ...]:
    classes: list[str] = []
    while found := scanner.take(_CLASS):
        if classes or found["gap"] or found["gap2"]:
            scanner.warn(found.start(), "Mermaid takes one :::class, with no spaces; write `name:::class`")
        classes += filter(None, found["names"].split(","))
    return tuple(classes)


def read_label(scanner: Scanner) -> str | None:
    found = scanner.peek(_OPENER)
    if not found or (found["gap"] and found["opener"] == ">"):
        return None
    opener, at = found["opener"], found.start("opener")
    if found["gap"]:
        scanner.warn(
            at, f"Mermaid cannot draw a label apart from its name; remove the space before `{opener[0]}`"
        )
    if strict := _LABELS.get(opener, _LABELS["["]).match(scanner.text, found.end()):
        scanner.at = strict.end()
        label = strict["label"]
        return unquoted(label[:-1] if opener in ("(-", "[/", "[\\") else label)
    scanner.at = _closing_bracket(scanner, at)
    scanner.warn(at, 'Mermaid cannot draw this label; put its text in one pair of quotes: ["text"]')
    depth = len(opener) if opener in ("(((", "((", "([", "[[", "[(", "{{") else 1
    return unquoted(scanner.text[at + depth : scanner.at - depth])


def _closing_bracket(scanner: Scanner, at: int) -> int:
    """Where a label that Mermaid refuses plainly ends: at the bracket on its line that balances its first."""
    opener = scanner.text[at].replace(">", "[")
    closer, depth = {"[": "]", "(": ")", "{": "}"}[opener], 1
    for found in _BRACKET.finditer(scanner.text, at + 1, scanner.line_end(at)):
        depth += (found[0] == opener) - (found[0] == closer)
        if not depth:
            return found.end()
    raise Unreadable(at, f"the label `{scanner.excerpt(at)}` is never closed; end it with `{closer}`")


def _read_data(scanner: Scanner) -> str | None:
    found = scanner.peek(_DATA)
    if not found:
        return None
    if not found["closed"] or re.search(r"@\{|-->", re.sub(r"""("[^"]*+"|'[^'\n]*+')""", "", found["data"])):
        raise Unreadable(found.start(), "this @{ is never closed; end it with `}`")
    scanner.at = found.end()
    label = _DATA_LABEL.search(found["data"])
    return unquoted(label[label.lastindex or 0]) if label else None


def unquoted(label: str) -> str:
    label = label.strip()
    for quote in '"`':
        if len(label) > 1 and label[0] == label[-1] == quote:
            label = label[1:-1]
    return " ".join(label.split())
