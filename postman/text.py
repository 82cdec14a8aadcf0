"""Other people's text: how it is decoded, and how it is kept from driving a terminal."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

_BIDI_OVERRIDES = [*range(0x202A, 0x202F), *range(0x2066, 0x206A)]
_SHOWN = {code: f"\\x{code:02x}" for code in [*range(32), *range(127, 160)] if chr(code) not in "\n\t"}
_SHOWN |= {code: f"\\u{code:04x}" for code in [0x2028, 0x2029, *_BIDI_OVERRIDES]}


def decode(data: bytes, errors: str = "strict") -> str:
    """UTF-8 with or without a byte order mark, or UTF-16 with one. Line ends are left alone."""
    if data[:2] in (b"\xff\xfe", b"\xfe\xff"):
        return data.decode("utf-16", errors)
    return data.removeprefix(b"\xef\xbb\xbf").decode("utf-8", errors)


def visible(text: str) -> str:
    """Control codes spelled out, so that a terminal shows them and does not obey them."""
    return text if text.isprintable() else text.replace("\r\n", "\n").translate(_SHOWN)


def one_line(text: str, most: int = 200) -> str:
    line = visible(" ".join(text[: most * 8].split()))
    return line if len(line) <= most else line[: most - 1] + "…"


def nearest(word: str, known: Iterable[str]) -> str:
    """The known word that `word` is most likely a slip for, or nothing."""
    from difflib import get_close_matches

    return "".join(get_close_matches(word[:100], list(known), n=1))


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def quoted(word: str) -> str:
    """For a shell. `shlex` would bring `re` onto the quick path."""
    plain = all(letter.isalnum() or letter in "_-.:/#@," for letter in word) and not word.startswith("#")
    return word if word and plain else "'" + word.replace("'", "'\\''") + "'"
