"""Removing old history. A thread with anything unfinished in it stays whole."""

import os
import shutil
from contextlib import suppress

from postman.mail import copies
from postman.mail import message as messages
from postman.store import journal
from postman.store.address import Actor
from postman.store.database import Store

BATCH = 500  # senders wait for the write lock meanwhile
FINISHED = f"""
    seq > ?1 AND sent_at < ?2
    AND thread NOT IN (
        SELECT thread FROM messages WHERE {messages.WAITING}
        UNION SELECT thread FROM slots JOIN messages USING (seq) WHERE slots.state = 'open'
        UNION SELECT thread FROM outbox JOIN messages ON messages.id = outbox.message
    )
    AND NOT EXISTS (
        SELECT 1 FROM messages AS later
        WHERE later.thread = messages.thread AND later.thread != later.id AND later.sent_at >= ?2
    )
    ORDER BY seq LIMIT ?3
"""


def prune(store: Store, by: Actor, before: float) -> int:
    """Remove each finished thread whose last message is older than that. Returns how many messages went."""
    store.run("PRAGMA secure_delete = ON")
    removed, after = 0, 0
    while True:
        with store.transaction():
            batch = messages.select(store, FINISHED, after, before, BATCH)
            for message in batch:
                store.run("DELETE FROM messages WHERE seq = ?", message.seq)
                # Before the commit: after a crash a copy can be made again, but a stray one is never found.
                store.folder.remove(copies.name(message))
                reader = message.recipient.door or message.recipient.node
                store.folder.remove(f"agents/{reader}/mail/{message.id}.md")  # compat's `pop`
        if not batch:
            break
        removed, after = removed + len(batch), batch[-1].seq
    _prune_records(store, before)
    _prune_attachments(store, before)
    journal.record(store, by, "pruned", count=removed)
    return removed


def _prune_records(store: Store, before: float) -> None:
    store.run("DELETE FROM keys WHERE json_extract(receipt, '$[0][0]') NOT IN (SELECT id FROM messages)")
    old = "SELECT seq FROM journal WHERE at < ? AND id NOT IN (SELECT id FROM messages) LIMIT 20000"
    while store.run(f"DELETE FROM journal WHERE seq IN ({old})", before):
        pass


def _prune_attachments(store: Store, before: float) -> None:
    """An attachment's folder is named for its content, so several messages may share it."""
    used = {
        os.path.basename(os.path.dirname(path))
        for (path,) in store.rows(
            "SELECT value FROM messages, json_each(details, '$.attachments')"
            " UNION SELECT value FROM dead_letters, json_each(options, '$.details.attachments')"
        )
    }
    with suppress(FileNotFoundError):
        folder = store.folder.directory("attachments")
        try:
            for name in set(os.listdir(folder)) - used:
                # A fresh one may belong to a send that has yet to commit.
                if os.stat(name, dir_fd=folder, follow_symlinks=False).st_mtime < before:
                    shutil.rmtree(name, dir_fd=folder, ignore_errors=True)
        finally:
            os.close(folder)
