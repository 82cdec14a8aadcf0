"""Between a message's parts and a body, which is text."""

import json
from collections.abc import Iterable

from a2a.types import Part
from google.protobuf.json_format import MessageToJson

from postman.text import one_line

MEDIA_TYPES = ("text/plain", "text/markdown", "application/json")


def readable(part: Part) -> bool:
    media_type = part.media_type.partition(";")[0].strip().lower()
    textual = media_type.startswith("text/") or media_type.endswith(("/json", "+json"))
    kind = part.WhichOneof("content")
    return textual or kind == "url" or (not media_type and kind != "raw")


def body_of(parts: Iterable[Part]) -> str:
    return "\n\n".join(filter(None, map(_text, parts)))


def _text(part: Part) -> str:
    name = one_line(part.filename or part.media_type or "file", 100)
    match part.WhichOneof("content"):
        case "data":
            data = json.loads(MessageToJson(part.data), parse_float=_number)
            return f"```json\n{json.dumps(data, indent=2, ensure_ascii=False)}\n```"
        case "url":
            return f"{name}: {part.url}"  # it is never fetched
        case "raw" if readable(part):
            return part.raw.decode(errors="replace")
        case "raw":
            return f"({name}: {len(part.raw):,} bytes that are not text were left out)"
    return part.text


def _number(text: str) -> float:
    """Protobuf holds every number as a float, and an agent should not read order 7 as 7.0."""
    return int(text[:-2]) if text.endswith(".0") else float(text)
