-- The next step of each escalation. Triggers set and clear them, so the daemon never searches the slots.
CREATE TABLE alarms (
    seq INTEGER,  -- the slot's
    reason TEXT,  -- overdue, blocked or unanswered
    at REAL,  -- NULL once everyone has been told
    step INTEGER NOT NULL DEFAULT 0,  -- how many have been told
    parked INTEGER NOT NULL DEFAULT 0,  -- it came due while its holder's clock stood still
    PRIMARY KEY (seq, reason)
) WITHOUT ROWID;
CREATE INDEX next_alarms ON alarms (parked, at) WHERE at IS NOT NULL;
CREATE INDEX stalls ON alarms (seq) WHERE reason != 'overdue' AND step > 0;

CREATE TABLE reminders (
    seq INTEGER PRIMARY KEY, sent INTEGER NOT NULL, ignored INTEGER NOT NULL, at REAL NOT NULL, notice TEXT NOT NULL
);
CREATE INDEX in_hand ON slots (holder_team, holder_node, holder_member, seq) WHERE state = 'open' AND stage = 'read';

-- Holders that are paused or limited, and whose deadlines have yet to be moved for it.
CREATE TABLE standstills (team TEXT, node TEXT, member INTEGER, since REAL NOT NULL, PRIMARY KEY (team, node, member));

-- Each job's due times are dealt with up to `handled`.
CREATE TABLE cron (name TEXT PRIMARY KEY, schedule TEXT NOT NULL, handled INTEGER NOT NULL) WITHOUT ROWID;

CREATE TRIGGER deadline_set AFTER INSERT ON slots WHEN new.state = 'open' AND new.due_at IS NOT NULL BEGIN
    INSERT INTO alarms (seq, reason, at) VALUES (new.seq, 'overdue', new.due_at);
END;
CREATE TRIGGER deadline_moved AFTER UPDATE OF state, due_at ON slots
WHEN new.state = 'open' AND (old.state != 'open' OR old.due_at IS NOT new.due_at) BEGIN
    REPLACE INTO alarms (seq, reason, at) VALUES (new.seq, 'overdue', new.due_at);
END;
CREATE TRIGGER stage_set AFTER UPDATE OF stage ON slots WHEN new.state = 'open' BEGIN
    DELETE FROM alarms WHERE seq = new.seq AND reason != 'overdue' AND reason != new.stage;
    -- The asker has five minutes to attend to it.
    INSERT OR IGNORE INTO alarms (seq, reason, at) SELECT new.seq, 'blocked', new.changed_at + 300
    WHERE new.stage = 'blocked';
END;
CREATE TRIGGER timers_ended AFTER UPDATE OF state ON slots WHEN new.state != 'open' BEGIN
    UPDATE messages SET state = 'aside' WHERE state = 'unread' AND id = (SELECT notice FROM reminders WHERE seq = new.seq);
    DELETE FROM alarms WHERE seq = new.seq;
    DELETE FROM reminders WHERE seq = new.seq;
END;
CREATE TRIGGER timers_removed AFTER DELETE ON slots BEGIN
    DELETE FROM alarms WHERE seq = old.seq;
    DELETE FROM reminders WHERE seq = old.seq;
END;
