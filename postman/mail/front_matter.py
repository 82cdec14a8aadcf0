"""Writing YAML front matter. PyYAML takes longer to import than a whole `pop` may."""

from __future__ import annotations

from postman.lean import dumps
from postman.text import visible

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

_NOT_TEXT = ("true", "false", "null", "yes", "no", "on", "off", "y", "n")
_PLAIN = str.maketrans("", "", " -_./")
_ESCAPED = {code: f"\\u{code:04x}" for code in [*range(127, 160), 0x2028, 0x2029, 0xFEFF, 0xFFFE, 0xFFFF]}


def document(fields: Mapping[str, object], body: str) -> str:
    """Fields that are None are left out. The body follows byte for byte."""
    lines = [
        f"{key if key.isidentifier() else dumps(key)}: {_value(value)}\n"
        for key, value in fields.items()
        if value is not None
    ]
    return f"---\n{''.join(lines)}---\n{body}"


def _value(value: object) -> str:
    if isinstance(value, str):
        if '"' in value and "'" not in value and value.isprintable():
            return f"'{value}'"
        if "\n" in value or '"' in value:  # as a block, so that a command can be copied as it stands
            return "|2-\n" + "\n".join(f"  {line}" for line in visible(value).translate(_ESCAPED).split("\n"))
        plain = (
            value[:1].isalpha()
            and value[-1] != " "
            and (value.isalnum() or value.translate(_PLAIN).isalnum())
        )
        if plain and value.lower() not in _NOT_TEXT:
            return value
    text = dumps(value)  # JSON is YAML
    return text if text.isprintable() else text.translate(_ESCAPED)
