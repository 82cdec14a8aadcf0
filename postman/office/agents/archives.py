"""How long an agent has been archived. Anyone can write an early time in the chart, so that is not enough."""

from collections.abc import Sequence
from datetime import datetime

from postman.chart.model import Node, bare_name
from postman.store.database import Store

_SEEN = "archived/"


def since(store: Store, node: Node) -> float:
    """The chart's time, or when this office first saw it there, whichever is later."""
    written = (
        0 if node.profile.archived == "true" else datetime.fromisoformat(node.profile.archived).timestamp()
    )
    return max(written, first_seen(store, node))


def first_seen(store: Store, node: Node) -> float:
    if store.recall(_key(node)) is None:
        store.remember(_key(node), store.now())
    return float(store.recall(_key(node)))


def forget_all_but(store: Store, archived: Sequence[Node]) -> None:
    """An agent that comes back and is archived again starts afresh."""
    known = {key for (key,) in store.rows("SELECT key FROM meta WHERE key GLOB ?", f"{_SEEN}*")}
    for key in known - set(map(_key, archived)):
        store.run("DELETE FROM meta WHERE key = ?", key)


def _key(node: Node) -> str:
    return f"{_SEEN}{bare_name(node.name)} {node.profile.archived}"
