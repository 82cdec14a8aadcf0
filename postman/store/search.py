"""The full-text index. It is filled in short batches after delivery, so a send never pays for it."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing

from postman.store import words
from postman.store.database import Store
from postman.store.words import Query

SEARCHED = 64 * 1024  # bytes of a body
BATCH_MESSAGES = 500
BATCH_BYTES = 256 * 1024
BATCH_PAGES = 250
BETWEEN_BATCHES = 0.05  # so that a sender that waits for the write lock gets it
_NEWEST = 2**62


def index_batch(store: Store) -> bool:
    """Index the oldest mail that is not yet. Returns whether there may be more."""
    if _scrub_batch(store):  # first, because new words would make it begin again
        return True
    if not _next_seqs(store, _indexed_to(store)):
        return False
    store.run("PRAGMA secure_delete = ON")  # merging frees pages that hold words, which a purge cannot reach
    size = 0
    with store.transaction():
        for seq in _next_seqs(store, _indexed_to(store)):
            found = text(store, seq)
            store.run(
                "INSERT INTO words (rowid, tokens, letters) VALUES (?, ?, ?)", seq, *words.columns(found)
            )
            if (size := size + len(found)) > BATCH_BYTES:
                break
    return bool(_next_seqs(store, _indexed_to(store)))


def catch_up(store: Store) -> None:
    while index_batch(store):
        time.sleep(BETWEEN_BATCHES)


def scrub(store: Store) -> None:
    """FTS5 only marks a deleted message's words as gone. This writes the index again without them."""
    while _scrub_batch(store):
        time.sleep(BETWEEN_BATCHES)


def _scrub_batch(store: Store) -> bool:
    """Returns whether there may be more."""
    if not store.recall("words_removed"):
        return False
    store.run("PRAGMA secure_delete = ON")
    with store.transaction():
        before = store.connection.total_changes
        store.run("INSERT INTO words (words, rank) VALUES ('merge', ?)", -BATCH_PAGES)
        if store.connection.total_changes - before > 1:  # FTS5's way to say that it found work
            return True
        store.run("DELETE FROM meta WHERE key = 'words_removed'")
    return False


def matches(store: Store, query: Query) -> Iterator[int]:
    """The messages' numbers, newest first. It writes nothing, and finds mail that is not yet indexed too."""
    mark = _indexed_to(store) if query.match else 0
    for page in _pages(store, "SELECT seq FROM messages WHERE seq > ? AND seq < ? ORDER BY seq DESC", mark):
        held = {seq: found for seq in page if query.found_in(found := text(store, seq))}
        yield from _as_the_index_would(held, query) if held and query.match else held
    indexed = "SELECT rowid FROM words WHERE words MATCH ? AND rowid < ? ORDER BY rowid DESC"
    for page in _pages(store, indexed, query.match, mark + 1) if mark else ():
        yield from (seq for seq in page if query.found_in(text(store, seq)))


def text(store: Store, seq: int) -> str:
    """What is searched: the subject, then the start of the body."""
    row = store.row(
        "SELECT subject, substr(CAST(body AS BLOB), 1, ?) FROM messages NATURAL JOIN bodies WHERE seq = ?",
        SEARCHED,
        seq,
    )
    return f"{row[0]}\n{(row[1] or b'').decode(errors='ignore')}" if row else ""


def _indexed_to(store: Store) -> int:
    """Read from the index itself, because a deleted message's number can be given out again."""
    return int(store.value("SELECT rowid FROM words ORDER BY rowid DESC LIMIT 1") or 0)


def _next_seqs(store: Store, after: int) -> list[int]:
    rows = store.rows("SELECT seq FROM messages WHERE seq > ? ORDER BY seq LIMIT ?", after, BATCH_MESSAGES)
    return [seq for (seq,) in rows]


def _pages(store: Store, sql: str, first: object, before: int = _NEWEST) -> Iterator[list[int]]:
    size = 32
    while page := [seq for (seq,) in store.rows(f"{sql} LIMIT ?", first, before, size)]:
        yield page
        before, size = page[-1], min(size * 4, BATCH_MESSAGES)


def _as_the_index_would(texts: dict[int, str], query: Query) -> list[int]:
    """Through an index in memory, so that results do not depend on how far the real one has got."""
    with closing(sqlite3.connect(":memory:")) as memory:
        memory.execute("CREATE VIRTUAL TABLE words USING fts5(tokens, letters, tokenize = 'ascii')")
        rows = [(seq, *words.columns(each)) for seq, each in texts.items()]
        memory.executemany("INSERT INTO words (rowid, tokens, letters) VALUES (?, ?, ?)", rows)
        found = memory.execute(
            "SELECT rowid FROM words WHERE words MATCH ? ORDER BY rowid DESC", [query.match]
        )
        return [seq for (seq,) in found]
