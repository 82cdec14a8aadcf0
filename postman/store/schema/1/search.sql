-- A row for every message up to the newest one indexed; its rowid is the message's seq. See store/search.py.
CREATE VIRTUAL TABLE words USING fts5(tokens, letters, tokenize = 'ascii', columnsize = 0);
CREATE TRIGGER words_removed AFTER DELETE ON messages BEGIN
    DELETE FROM words WHERE rowid = old.seq;
    INSERT OR REPLACE INTO meta VALUES ('words_removed', 1);
END;
