"""Stand-ins for `typing.NamedTuple` and `json` on the quick path.

Those two modules pull in `re`, `enum` and `functools`, which together cost as much as starting the
interpreter, on every hook and every send. `collections.namedtuple` compiles code for each record, which
would add a sixth to a command's time. Code off the quick path uses the standard modules.
"""

from __future__ import annotations

import _json
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any
    from typing import NamedTuple as NamedTuple
else:
    from _collections import _tuplegetter

    def _construct(_class):
        """Each record's `__new__` is this code, with the record's fields as its further parameters."""
        # `locals()` has the parameters in order, and after them whatever a debugger has added.
        return tuple.__new__(_class, (*locals().values(),)[1 : len(_class._fields) + 1])

    class _Record(tuple):
        """The methods of a named tuple."""

        __slots__ = ()

        @classmethod
        def _make(cls, iterable):
            if len(record := tuple.__new__(cls, iterable)) != len(cls._fields):
                raise TypeError(f"Expected {len(cls._fields)} arguments, got {len(record)}")
            return record

        def _replace(self, /, **changes):
            record = tuple.__new__(type(self), map(changes.pop, self._fields, self))
            if changes:
                error = TypeError if sys.version_info >= (3, 13) else ValueError
                raise error(f"Got unexpected field names: {list(changes)}")
            return record

        __replace__ = _replace

        def _asdict(self):
            return dict(zip(self._fields, self, strict=True))

        def __getnewargs__(self):
            return tuple(self)

        def __repr__(self):
            return f"{type(self).__name__}({', '.join(map('{}={!r}'.format, self._fields, self))})"

    class _RecordMaker(type):
        def __new__(cls, name, bases, body):
            if not bases:
                return super().__new__(cls, name, bases, body)
            fields = tuple(body["__annotations__"])
            defaults = {field: body[field] for field in fields if field in body}
            size = len(fields) + 1
            code = _construct.__code__.replace(
                co_argcount=size, co_nlocals=size, co_varnames=("_class", *fields)
            )
            construct = type(_construct)(code, globals(), "__new__", tuple(defaults.values()))
            construct.__qualname__ = f"{name}.__new__"
            body |= {field: _tuplegetter(index, None) for index, field in enumerate(fields)}
            body |= {"_fields": fields, "__match_args__": fields, "_field_defaults": defaults}
            return type(name, (_Record,), body | {"__new__": construct, "__slots__": ()})

    class NamedTuple(metaclass=_RecordMaker):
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
