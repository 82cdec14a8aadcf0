"""The link token: `-->`, `<-.->`, `== text ==>`, `e1@---|text|` and the rest."""

import re
from typing import NamedTuple

from postman.chart.mermaid.scanner import Scanner, Unreadable, shown

# Mermaid lets a link start on the line after its node, and its far node on the line after that.
_START = re.compile(
    r"\s*+(?:(?P<id>[^\s\"@;\[({|&]{1,128}+)@\s*+)?"
    r"(?P<token>(?P<tail>(?:[xo<](?!~))?)"
    r"(?:(?P<whole>--+[-xo>]|==+[=xo>]|-?\.++-[xo>]?|~~~+)|(?P<half>--|==|-\.)))"
)
_SECOND_HALF = {
    "--": re.compile(r'"[^"\n]*+"|(?P<end>--+[-xo>])|\n'),
    "==": re.compile(r'"[^"\n]*+"|(?P<end>==+[=xo>])|\n'),
    "-.": re.compile(r'"[^"\n]*+"|(?P<end>-?(?<!\.)\.++-[xo>]?)|\n'),
}
_HALF_BELOW = re.compile(r"\s*+(?=[-=.])")
_ARROW = re.compile(r"-->|==>|\.->")
_QUOTED = re.compile(r'"[^"]*+"')
_QUOTED_FIRST = re.compile(r'\s*+"[^"]*+"(?=\s*+[-=.])')
_STRAY_HEAD = re.compile(r">")
_PIPE = re.compile(r"\s*+\|")
_PIPED = re.compile(r'(?:"[^"]++"[^\[\](){}|"]*+|[^\[\](){}|"]++)\|')
_PIPED_LOOSELY = re.compile(r'(?>(?:[^"|\n]++|"[^"\n]*+"|")*)\|')
_NAME_GOES_ON = re.compile(r"\w[\w.]*+")
_COMPLETE = re.compile(r"---+|===+|-?\.+-")
_TAIL_FOR = {">": "<", "o": "o", "x": "x"}


class Link(NamedTuple):
    start: int
    end: int
    forward: bool
    backward: bool
    id: str = ""


def link_at(scanner: Scanner, at: int) -> bool:
    return _START.match(scanner.text, at) is not None


def read_link(scanner: Scanner) -> Link | None:
    found = scanner.take(_START)
    if not found:
        return None
    at, tail, last = found.start("token"), found["tail"], found["whole"]
    if not last:
        tail, last = _read_inline_label(scanner, found)
    head = last[-1] if last[-1] in _TAIL_FOR else ""
    if tail and tail != _TAIL_FOR.get(head):
        raise Unreadable(
            at,
            f"Mermaid does not draw the `{tail}` at the start of `{shown(scanner.text[at : scanner.at])}`; "
            "write `a --> b` with the sender first, or `a <--> b` for both ways",
        )
    if not tail and head in ("o", "x"):
        _refuse_a_bitten_name(scanner, last)
    _read_piped_label(scanner)
    drawn = not last.startswith("~")
    start = found.start("id") if found["id"] else at
    return Link(start, scanner.at, drawn, drawn and (bool(tail) or not head), found["id"] or "")


def _read_inline_label(scanner: Scanner, first: re.Match[str]) -> tuple[str, str]:
    """Reads `text -->` after `--`. Gives the mark at the link's start and its second half."""
    at, half, tail = first.start("token"), first["half"], first["tail"]
    last = _second_half(scanner, half)
    label = _QUOTED.sub("", scanner.text[scanner.at : last.start()]) if last else ""
    if not last or _ARROW.search(label):
        arrow = {"--": "-->", "==": "==>", "-.": ".->"}[half]
        fix = "`b --> a` with the sender first" if tail == "<" else f"`a --> b` or `a {half} text {arrow} b`"
        raise Unreadable(
            at, f"`{first['token']}` opens a link's text that this line does not close; write {fix}"
        )
    if half.replace("-.", ".").replace("==", "=") in label or '"' in label or scanner.at == last.start():
        scanner.warn(at, 'Mermaid cannot draw this link\'s text; write it as -->|"text"|')
    scanner.at = last.end()
    # Mermaid takes the text's last letter for a mark when it matches the head: `--fix--x` points both ways.
    mark = scanner.text[last.start() - 1]
    if mark == _TAIL_FOR.get(last[0][-1]):
        if tail or label[-2:-1].strip():
            raise Unreadable(
                at, f"Mermaid reads `{mark}{shown(last[0])}` as a link; put a space after the text"
            )
        tail = mark
    return tail, last[0]


def _second_half(scanner: Scanner, half: str) -> re.Match[str] | None:
    quoted = scanner.peek(_QUOTED_FIRST)
    at = quoted.end() if quoted else scanner.at
    while found := _SECOND_HALF[half].search(scanner.text, at):
        if found["end"]:
            return found
        # Mermaid would read on, and turn the next line's first node into this link's text.
        below = _HALF_BELOW.match(scanner.text, found.end()) if found[0] == "\n" else found
        if not below:
            break
        at = below.end()
    return None


def _refuse_a_bitten_name(scanner: Scanner, token: str) -> None:
    rest = scanner.peek(_NAME_GOES_ON)
    stroke, head = token[:-1], token[-1]
    complete = _COMPLETE.fullmatch(stroke)
    # `A--xB` can only be a cross: `--` is no link, and `xB` no likely name.
    if rest and (complete or not rest[0][0].isupper()):
        name = shown(rest[0])
        raise Unreadable(
            scanner.at,
            f"Mermaid reads `{shown(token)}{name}` as the link `{shown(token)}` to a node `{name}`; "
            f"add a space: `{shown(stroke) if complete else '---'} {head}{name}`",
        )


def _read_piped_label(scanner: Scanner) -> None:
    if not scanner.take(_PIPE):
        return
    at = scanner.at
    strict = scanner.peek(_PIPED)
    if strict and not ("\n" in (bare := _QUOTED.sub("", strict[0])) and _ARROW.search(bare)):
        scanner.at = strict.end()
    elif scanner.take(_PIPED_LOOSELY):
        scanner.warn(at, 'Mermaid cannot draw this link\'s text; put it in quotes: |"text"|')
    else:
        raise Unreadable(at, "this link's text has no closing |; write `a -->|text| b`")
    if scanner.take(_STRAY_HEAD):
        scanner.warn(at, "Mermaid cannot draw a > after a link's text; write `a -->|text| b`")
