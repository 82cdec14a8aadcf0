"""Edits to YAML text that keep its comments, order and quoting, which loading and dumping would lose."""

import json
import re
from collections.abc import Iterator, Sequence

import yaml

from postman.chart.mermaid.patch import Patch

# Where the front matter names nodes. Lists on the way are searched item by item.
_NAMING = (
    ("ui_node",),
    ("cron", "to"),
    ("approval", "approver"),
    ("approval", "rules", "requester"),
    ("doors", "a2a", "remotes", "node"),
)


def with_key(source: str, key: str, value: str, newline: str) -> str:
    source = without_key(source, key)
    root = _compose(source)
    if isinstance(root, yaml.MappingNode) and root.flow_style:
        at = source.index("{", root.start_mark.index) + 1
        comma = ", " if root.value else ""
        return f'{source[:at]}"{key}": {json.dumps(value)}{comma}{source[at:]}'
    plain = re.fullmatch(r"(?!(?i:true|false|null)$)\w[\w./-]*(?::\w+)*", value)
    indent = " " * root.start_mark.column if root else ""
    return f"{source}{indent}{key}: {value if plain else json.dumps(value, ensure_ascii=False)}{newline}"


def without_key(source: str, key: str) -> str:
    patch = Patch(source)
    for name, value in _entries(_compose(source)):
        if name.value == key:
            _cut(patch, name.start_mark.index, value.end_mark.index)
    return patch.applied()


def renamed(front_matter: str, old: str, new: str) -> str:
    patch = Patch(front_matter)
    for found in _names(front_matter, old, _NAMING):
        patch.replace(found.start("name"), found.end("name"), new)
    return patch.applied()


def without_entry(front_matter: str, name: str) -> str:
    """Takes a node out of `ui_node`. Any other setting that names it needs a person's decision."""
    patch = Patch(front_matter)
    for found in _names(front_matter, name, _NAMING[:1]):
        _cut(patch, *found.span())
    return patch.applied()


def _names(source: str, name: str, paths: Sequence[Sequence[str]]) -> list[re.Match[str]]:
    word = re.compile(rf"""(?i)(["']?)(?<![\w.@:-])(?:[\w.-]+:)?(?P<name>{re.escape(name)})(?![\w.:-])\1""")
    root = _compose(source)
    spans = {(node.start_mark.index, node.end_mark.index) for path in paths for node in _scalars(root, path)}
    return [found for start, end in sorted(spans) for found in word.finditer(source, start, end)]


def _scalars(node: yaml.Node | None, path: Sequence[str]) -> Iterator[yaml.Node]:
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            yield from _scalars(item, path)
    elif isinstance(node, yaml.ScalarNode) and not path:
        yield node
    for key, value in _entries(node) if path else ():
        yield from _scalars(value, path[1:]) if key.value == path[0] else ()


def _compose(source: str) -> yaml.Node | None:
    # Tabs pass the chart's own reader in places where this one refuses them; a space keeps every offset.
    root: yaml.Node | None = yaml.compose(source.replace("\t", " "), yaml.SafeLoader)
    return root


def _entries(node: yaml.Node | None) -> list[tuple[yaml.Node, yaml.Node]]:
    return node.value if isinstance(node, yaml.MappingNode) else []


def _cut(patch: Patch, start: int, end: int) -> None:
    """Removes an item with its comma, or with what introduces it on its line."""
    line = patch.line_start(start)
    if after := re.compile(r"\s*,[ \t]*").match(patch.text, end):
        end = after.end()
    elif before := re.compile(r",[ \t]*$|(?:- +|\w+: +)$").search(patch.text, line, start):
        start = before.start()
    patch.cut(start, end)
