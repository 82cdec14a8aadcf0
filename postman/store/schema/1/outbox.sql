CREATE TABLE outbox (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    door TEXT NOT NULL,
    destination TEXT NOT NULL,
    message TEXT NOT NULL,  -- the id of the mail that it carries, if any
    payload TEXT NOT NULL,  -- JSON, the door's own
    queued_at REAL NOT NULL,
    attempts INTEGER NOT NULL DEFAULT 0,
    next_at REAL NOT NULL DEFAULT 0,
    error TEXT NOT NULL DEFAULT ''
);
CREATE INDEX outbox_order ON outbox (door, destination, seq);

CREATE TABLE outbox_queues (
    door TEXT, destination TEXT, queued INTEGER NOT NULL, PRIMARY KEY (door, destination)
) WITHOUT ROWID;
CREATE TRIGGER parcel_added AFTER INSERT ON outbox BEGIN
    INSERT INTO outbox_queues VALUES (new.door, new.destination, 1)
    ON CONFLICT (door, destination) DO UPDATE SET queued = queued + 1;
END;
CREATE TRIGGER parcel_removed AFTER DELETE ON outbox BEGIN
    UPDATE outbox_queues SET queued = queued - 1 WHERE door = old.door AND destination = old.destination;
    DELETE FROM outbox_queues WHERE door = old.door AND destination = old.destination AND queued = 0;
END;
