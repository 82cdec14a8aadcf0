"""Times and durations as people write them. Inside postman both are seconds."""

from __future__ import annotations

import time

from postman.errors import BadInput

UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
LONGEST = 100 * 365 * UNITS["d"]


def seconds(duration: str) -> float:
    """Read `90`, `90s`, `15m`, `2h` or `3d`."""
    text = duration.strip().lower()
    number, unit = (text[:-1].rstrip(), text[-1]) if text[-1:] in UNITS else (text, "s")
    if not number.replace(".", "", 1).isdecimal() or float(number) * UNITS[unit] > LONGEST:
        raise BadInput("bad_duration", f"{duration!r} is not a duration; write 90, 90s, 15m, 2h or 3d")
    return float(number) * UNITS[unit]


def span(length: float) -> str:
    """A duration in its largest whole unit, such as `3m`."""
    for unit, size in UNITS.items():
        if length >= size:
            return f"{int(length // size)}{unit}"
    return "0s"


def stamp(moment: float) -> str:
    """RFC 3339, in UTC."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(moment))
