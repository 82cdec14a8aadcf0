"""Deleting a node's mail for good."""

from postman.mail import copies, dead
from postman.mail import message as messages
from postman.store import traces
from postman.store.database import Store

# What it sent is its recipient's until that has had it: accepted mail is never lost.
_ITS_OWN = (
    f"to_node = ?1 OR (from_node = ?1 AND NOT {messages.WAITING} AND id NOT IN (SELECT message FROM outbox))"
)
_NOTE_FOR_A_HOST = "door = 'relay' AND payload != 'null'"  # it has yet to hear that a request was cancelled


def erase(store: Store, node: str) -> list[str]:
    """Deletes its rows, and gives the files in the state folder that nothing needs any more."""
    store.run("PRAGMA secure_delete = ON")
    with store.transaction():
        doomed = messages.select(store, _ITS_OWN, node)
        parcels = f"message IN (SELECT id FROM messages WHERE {_ITS_OWN}) AND NOT ({_NOTE_FOR_A_HOST})"
        store.run(f"DELETE FROM outbox WHERE {parcels}", node)
        store.run(f"DELETE FROM messages WHERE {_ITS_OWN}", node)
        dead.delete(store, "from_node = ?", node)
        traces.delete(store, node)
        attached = {path for message in doomed for path in message.details.get("attachments", ())}
        names = {"attachments/" + "/".join(path.split("/")[-2:]) for path in attached}
        unused = [name for name in names if not _in_use(store, name.rpartition("/")[0])]
    return [*map(copies.name, doomed), *unused]


def _in_use(store: Store, folder: str) -> bool:
    """Attachments are filed under their content, so other mail may share one."""
    return bool(
        store.row("SELECT 1 FROM messages WHERE instr(details, ?) LIMIT 1", folder)
        or store.row("SELECT 1 FROM dead_letters WHERE instr(options, ?) LIMIT 1", folder)
    )
