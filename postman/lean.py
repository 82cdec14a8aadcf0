"""Stand-ins for `typing.NamedTuple` and `json` on the quick path.

Those two modules pull in `re`, `enum` and `functools`, which together cost as much as starting the
interpreter, on every hook and every send. Code off the quick path uses the standard modules.
"""

from __future__ import annotations

import _json
from collections import namedtuple

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any
    from typing import NamedTuple as NamedTuple
else:

    class _Record(type):
        def __new__(cls, name, bases, body):
            if not bases:
                return super().__new__(cls, name, bases, body)
            fields = body["__annotations__"]
            defaults = [body.pop(field) for field in fields if field in body]
            record = namedtuple(name, fields, defaults=defaults, module=body["__module__"])
            for key, value in body.items():
                setattr(record, key, value)
            return record

    class NamedTuple(metaclass=_Record):
        pass


class _Decoding:
    """The settings that the C scanner reads from a `JSONDecoder`."""

    strict = True
    object_hook = object_pairs_hook = array_hook = None
    parse_int = int
    parse_float = parse_constant = float


_scan = _json.make_scanner(_Decoding)  # type: ignore[arg-type]


def loads(text: str) -> Any:
    """`json.loads`; raises ValueError."""
    text = text.strip()
    try:
        value, end = _scan(text, 0)
        if end == len(text):
            return value
    except (StopIteration, SystemError, ValueError):
        pass
    import json  # only the real module can word the error

    return json.loads(text)


def dumps(value: object) -> str:
    """`json.dumps` without ASCII escapes. A record becomes a list, so pass `_asdict()` for an object."""
    encode = _json.make_encoder({}, _refuse, _json.encode_basestring, None, ": ", ", ", False, False, False)
    return "".join(encode(value, 0))


def _refuse(value: object) -> None:
    raise TypeError(f"{type(value).__name__} has no JSON form")
