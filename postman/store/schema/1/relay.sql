-- What was last heard from each other host.
CREATE TABLE hosts (
    name TEXT PRIMARY KEY,
    state TEXT NOT NULL,  -- up, stopped or silent
    heard_at REAL NOT NULL,
    same_chart INTEGER NOT NULL,
    crew TEXT NOT NULL  -- JSON: each member's state, and each node's unread count
) WITHOUT ROWID;

-- The parcels lately taken from each host. A restored store reuses numbers, so the time is part of the name.
CREATE TABLE taken (host TEXT, seq INTEGER, at REAL, PRIMARY KEY (host, seq, at)) WITHOUT ROWID;

-- Whatever becomes of mail from another host is reported back, in the same commit.
CREATE TRIGGER relayed_message_changed AFTER UPDATE OF state, announced_at ON messages
WHEN new.door = 'relay' AND new.host != '' AND new.state != 'claimed' BEGIN
    INSERT INTO outbox (door, destination, message, payload, queued_at)
    VALUES ('relay', new.host, new.id, '["state"]', (julianday() - 2440587.5) * 86400);
END;
CREATE TRIGGER relayed_slot_changed AFTER UPDATE OF stage, holder_member ON slots
WHEN new.state = 'open' AND (new.stage, new.holder_member) != (old.stage, old.holder_member) BEGIN
    INSERT INTO outbox (door, destination, message, payload, queued_at)
    SELECT 'relay', host, id, '["state"]', (julianday() - 2440587.5) * 86400
    FROM messages WHERE seq = new.seq AND door = 'relay' AND host != '';
END;
