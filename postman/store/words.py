"""Cutting text into what the index holds, and a search into what it is asked. Pure functions.

Scripts without spaces are indexed as overlapping pairs of characters, and as single ones beside them,
so that a word of any length is found.
"""

import re
import unicodedata
from typing import NamedTuple

from postman.errors import BadInput

_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u3007\u3041-\u30ff\u3400-\u9fff\uac00-\ud7af"
_UNSPACED += "\uf900-\ufaff\U00020000-\U0003ffff"
_PIECE = re.compile(rf"([{_UNSPACED}]+)|([^\W_{_UNSPACED}]+)")
_ACCENTS = re.compile("[\u0300-\u036f]")
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
LONGEST_QUERY = 1000


class Query(NamedTuple):
    terms: list[str]  # folded; a message must hold each as it stands
    match: str  # for FTS5; it finds at least those messages. Empty when the terms are all punctuation

    def found_in(self, text: str) -> bool:
        folded = fold(text)
        return all(term in folded for term in self.terms)


def fold(text: str) -> str:
    """Without regard to case, width, accents, colour codes or the kind of white space."""
    text = _COLOURS.sub("", text)
    if not text.isascii():
        text = unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", text)))
    return " ".join(text.casefold().split())


def columns(text: str) -> tuple[str, str]:
    """The words in order, and the distinct characters of the unspaced ones."""
    pieces = _PIECE.findall(fold(text))
    letters = dict.fromkeys("".join(run for run, _ in pieces))
    return " ".join(word or _pairs(run) for run, word in pieces), " ".join(letters)


def parse(text: str) -> Query:
    """Words, `"exact phrases"` and `beginnings*`. Nothing else is syntax, so nothing is a syntax error."""
    if len(text) > LONGEST_QUERY:
        raise BadInput("bad_search", f"the search is over the limit of {LONGEST_QUERY:,} characters")
    terms, clauses = [], []
    for phrase, word in re.findall(r'"([^"]+)"|(\S+)', fold(text)):
        term = phrase.strip() or word.rstrip("*") or word
        pieces = _PIECE.findall(term)
        phrases = [f'"{word or _pairs(run)}"' for run, word in pieces]
        if word.endswith("*") and pieces and pieces[-1][1]:
            phrases[-1] += "*"
        spaced = not any(run for run, _ in pieces)
        clauses += [" + ".join(phrases)] if spaced else phrases
        terms.append(term)
    if not any(terms):
        raise BadInput("bad_search", "there is nothing to search for; give a word")
    return Query(terms, " AND ".join(filter(None, clauses)))


def _pairs(run: str) -> str:
    return " ".join(run[start : start + 2] for start in range(max(1, len(run) - 1)))
