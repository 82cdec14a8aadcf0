"""Text to and from people: decoding, safe display in a terminal, durations and times.

Inside postman, durations and times are both seconds.
"""

from __future__ import annotations

import time

from postman.errors import BadInput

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


def amount(number: int) -> str:
    """A count in a few characters, such as `950`, `4.2k`, `412k` or `1.2M`."""
    for unit, size in (("G", 10**9), ("M", 10**6), ("k", 10**3)):
        if (part := number / size) >= 0.9995:
            return f"{part:.1f}{unit}" if part < 9.95 else f"{part:.0f}{unit}"
    return str(number)


def columns(row: str) -> int:
    """Return how many cells of a terminal the text takes up."""
    from unicodedata import east_asian_width

    return sum(1 + (east_asian_width(letter) in "WF") for letter in row)


def quoted(word: str) -> str:
    """For a shell. `shlex` would bring `re` onto the quick path."""
    plain = all(letter.isalnum() or letter in "_-.:/#@," for letter in word) and not word.startswith("#")
    return word if word and plain else "'" + word.replace("'", "'\\''") + "'"


UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
LONGEST = 100 * 365 * UNITS["d"]
NEVER = float(LONGEST + 1)  # not infinity, which JSON cannot hold
_SPELLINGS = {
    "w wk wks week weeks 週 週間": 7 * UNITS["d"],
    "d day days 日": UNITS["d"],
    "h hr hrs hour hours 時間": UNITS["h"],
    "m min mins minute minutes 分": UNITS["m"],
    "s sec secs second seconds 秒": UNITS["s"],
    "ms": 0.001,
}


def seconds(duration: str) -> float:
    """Read a duration that has an end, such as `90`, `15m`, `1h30m` or `30 min`."""
    if (length := _read(duration)) is None or length == NEVER:
        cause = "is not a duration" if length is None else "cannot be used here, as this needs an end"
        raise BadInput("bad_duration", f"{duration!r} {cause}; write 90s, 15m, 1h30m or 3d")
    return length


def time_limit(duration: str | float) -> float:
    """Read a duration or `never`, which gives `NEVER`. A number is seconds already."""
    length = _read(duration) if isinstance(duration, str) else duration
    if not isinstance(length, int | float) or length != length:  # only NaN differs from itself
        raise BadInput("bad_duration", f"{duration!r} is not a duration; write 90s, 15m, 1h30m, 3d or never")
    return min(length, NEVER)


def _read(duration: str) -> float | None:
    """The seconds, or None. Each number has a unit, smaller than the one before; a lone number needs none."""
    text = duration.strip().lower()
    if text in ("never", "forever"):
        return NEVER
    spaced = "".join(
        char if _is_numeric(char) == _is_numeric(before) else f" {char}"
        for before, char in zip(f" {text}", text, strict=False)
    )
    words = [word.removesuffix(",") for word in spaced.split() if word != "and"]
    words += ["s"] * (len(words) == 1)
    if not words or len(words) % 2:
        return None
    total, larger = 0.0, NEVER
    for number, unit in zip(words[::2], words[1::2], strict=True):
        size = next((size for names, size in _SPELLINGS.items() if unit in names.split()), NEVER)
        if size >= larger or not number.replace(".", "", 1).isdecimal():
            return None
        total, larger = total + float(number) * size, size
    return total if total <= LONGEST else None


def _is_numeric(char: str) -> bool:
    return char.isdecimal() or char == "."


def span(length: float) -> str:
    """A duration in its largest whole unit, such as `3m`."""
    for unit, size in UNITS.items():
        if length >= size:
            return f"{int(length // size)}{unit}"
    return "0s"


def exact_span(length: float) -> str:
    """A duration with nothing left out, such as `1h30m`, as `time_limit` reads it."""
    if length >= NEVER:
        return "never"
    parts = []
    for unit, size in UNITS.items():
        count, length = divmod(length, size) if size > 1 else (length, 0)
        parts.append(f"{count:f}".rstrip("0").rstrip(".") + unit if count else "")
    return "".join(parts) or "0s"


def time_of_day(moment: float, now: float) -> str:
    """A local time such as `03:00`, with its date if it is a day or more from now."""
    return time.strftime("%H:%M" if abs(moment - now) < 86400 else "%b %d %H:%M", time.localtime(moment))


def stamp(moment: float) -> str:
    """RFC 3339, in UTC."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(moment))
