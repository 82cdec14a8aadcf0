-- A task is a slot whose asker came through the A2A door.
CREATE INDEX tasks ON slots (asker_team, asker_node, changed_at) WHERE asker_node GLOB 'a2a/*';

CREATE TABLE webhooks (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    task INTEGER NOT NULL,  -- the slot's seq
    id TEXT NOT NULL,
    destination TEXT NOT NULL,  -- its name in the outbox and in status, where the URL could show a secret
    version TEXT NOT NULL,  -- of the protocol
    config TEXT NOT NULL  -- JSON, as the caller gave it
);
CREATE INDEX webhooks_of ON webhooks (task);
-- A trigger, so that a push is queued in the transaction of whichever process changes the slot.
CREATE TRIGGER task_changed AFTER UPDATE OF state, stage, latest ON slots
WHEN new.asker_node GLOB 'a2a/*' AND (new.state, new.stage, new.latest) IS NOT (old.state, old.stage, old.latest) BEGIN
    INSERT INTO outbox (door, destination, message, payload, queued_at)
    SELECT 'a2a', destination, '', printf('[%d, "%s", "%s", "%s"]', seq, new.state, new.stage, new.latest), new.changed_at
    FROM webhooks WHERE task = new.seq;
END;

-- Mail that became a task of a node with `a2a_url`.
CREATE TABLE remote_tasks (
    seq INTEGER PRIMARY KEY,  -- the message's
    task TEXT NOT NULL,
    context TEXT NOT NULL,
    seen TEXT NOT NULL DEFAULT '',  -- a digest of the last status that was passed on
    followed INTEGER NOT NULL DEFAULT 1
);
CREATE INDEX followed ON remote_tasks (seq) WHERE followed;

CREATE TRIGGER task_removed AFTER DELETE ON messages BEGIN
    DELETE FROM webhooks WHERE task = old.seq;
    DELETE FROM remote_tasks WHERE seq = old.seq;
END;
