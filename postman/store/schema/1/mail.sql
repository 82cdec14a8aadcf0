-- Times are seconds since 1970. An address is three columns: team, node, and member (0 outside a pool).

CREATE TABLE messages (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,  -- never used again, so it can serve as a cursor
    id TEXT NOT NULL UNIQUE,
    kind TEXT NOT NULL,  -- mail, request, answer, progress, blocked, question, reject or notice
    thread TEXT NOT NULL,
    in_reply_to TEXT,
    from_team TEXT NOT NULL, from_node TEXT NOT NULL, from_member INTEGER NOT NULL,
    to_team TEXT NOT NULL, to_node TEXT NOT NULL, to_member INTEGER NOT NULL,
    subject TEXT NOT NULL,
    sent_at REAL NOT NULL,
    urgent INTEGER NOT NULL,
    quiet INTEGER NOT NULL,
    door TEXT NOT NULL,
    host TEXT NOT NULL,  -- the other host, for mail that came from one or goes to one
    details TEXT NOT NULL,  -- JSON: attachments, evidence, the sender's worktree
    state TEXT NOT NULL,  -- unread, claimed, read, aside (withdrawn), or away (left through the outbox)
    claim TEXT,  -- the lock that its reader holds
    redelivered INTEGER NOT NULL DEFAULT 0,
    announced_at REAL,
    read_at REAL,
    reader INTEGER NOT NULL DEFAULT 0  -- the member that read it
);
CREATE INDEX inboxes ON messages (to_team, to_node, urgent DESC, seq) WHERE state IN ('unread', 'claimed');
-- A thread's first message is found by its id.
CREATE INDEX threads ON messages (thread, seq) WHERE thread != id;

-- Apart, so that marking a message read does not write its body again.
CREATE TABLE bodies (seq INTEGER PRIMARY KEY, body TEXT NOT NULL);

CREATE TABLE slots (
    seq INTEGER PRIMARY KEY,  -- the request's
    id TEXT NOT NULL,
    asker_team TEXT NOT NULL, asker_node TEXT NOT NULL, asker_member INTEGER NOT NULL,
    holder_team TEXT NOT NULL, holder_node TEXT NOT NULL, holder_member INTEGER NOT NULL,
    opened_at REAL NOT NULL,
    due_at REAL,
    state TEXT NOT NULL DEFAULT 'open',  -- open, answered or cancelled
    stage TEXT NOT NULL DEFAULT 'unread',  -- unread, read or blocked
    changed_at REAL NOT NULL,
    latest TEXT,  -- id of the holder's latest reply; once answered, of the answer
    waiter TEXT,  -- the lock that a waiting `ask` holds
    allowed REAL  -- how long the holder was given; a pause moves `due_at`, and `reject` gives this again
);
CREATE INDEX owed ON slots (holder_team, holder_node, seq) WHERE state = 'open';
CREATE INDEX awaited ON slots (asker_team, asker_node, seq) WHERE state = 'open';
CREATE INDEX deadlines ON slots (holder_team, holder_node, holder_member, due_at)
    WHERE state = 'open' AND due_at IS NOT NULL;
CREATE INDEX across_teams ON slots (asker_team) WHERE state = 'open' AND asker_team != holder_team;

-- What imported mail was called. A row outlives its message, so a second import brings no pruned mail back.
CREATE TABLE former_ids (former TEXT PRIMARY KEY, id TEXT NOT NULL) WITHOUT ROWID;

CREATE TABLE keys (
    team TEXT, sender TEXT, member INTEGER, key TEXT, digest TEXT NOT NULL, receipt TEXT NOT NULL,
    PRIMARY KEY (team, sender, key, member)
) WITHOUT ROWID;

-- The last hour's sends of the nodes whose profile bounds them.
CREATE TABLE recent_sends (team TEXT NOT NULL, node TEXT NOT NULL, at REAL NOT NULL);

CREATE TABLE dead_letters (
    seq INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    at REAL NOT NULL,
    from_team TEXT NOT NULL, from_node TEXT NOT NULL, from_member INTEGER NOT NULL,
    recipients TEXT NOT NULL,
    reason TEXT NOT NULL,
    options TEXT NOT NULL,  -- JSON: the rest of the draft
    body TEXT NOT NULL
);

-- Counters kept by triggers, because count(*) grows with the backlog.
CREATE TABLE tallies (
    team TEXT, node TEXT, member INTEGER,
    unread INTEGER DEFAULT 0, owes INTEGER DEFAULT 0, awaits INTEGER DEFAULT 0, dead INTEGER DEFAULT 0,
    PRIMARY KEY (team, node, member)
) WITHOUT ROWID;
CREATE VIEW tally AS SELECT * FROM tallies;
CREATE TRIGGER tally_adds INSTEAD OF INSERT ON tally BEGIN
    INSERT INTO tallies VALUES (new.team, new.node, new.member, new.unread, new.owes, new.awaits, new.dead)
    ON CONFLICT (team, node, member) DO UPDATE SET
        unread = unread + new.unread, owes = owes + new.owes, awaits = awaits + new.awaits, dead = dead + new.dead;
END;

CREATE TRIGGER message_added AFTER INSERT ON messages WHEN new.state IN ('unread', 'claimed') BEGIN
    INSERT INTO tally VALUES (new.to_team, new.to_node, new.to_member, 1, 0, 0, 0);
END;
CREATE TRIGGER message_changed AFTER UPDATE OF state, to_team, to_node, to_member ON messages BEGIN
    INSERT INTO tally VALUES
        (old.to_team, old.to_node, old.to_member, -(old.state IN ('unread', 'claimed')), 0, 0, 0),
        (new.to_team, new.to_node, new.to_member, new.state IN ('unread', 'claimed'), 0, 0, 0);
END;
CREATE TRIGGER message_removed AFTER DELETE ON messages BEGIN
    INSERT INTO tally VALUES (old.to_team, old.to_node, old.to_member, -(old.state IN ('unread', 'claimed')), 0, 0, 0);
    DELETE FROM bodies WHERE seq = old.seq;
    DELETE FROM slots WHERE seq = old.seq;
END;

CREATE TRIGGER slot_added AFTER INSERT ON slots WHEN new.state = 'open' BEGIN
    INSERT INTO tally VALUES
        (new.holder_team, new.holder_node, new.holder_member, 0, 1, 0, 0),
        (new.asker_team, new.asker_node, new.asker_member, 0, 0, 1, 0);
END;
CREATE TRIGGER slot_changed
AFTER UPDATE OF state, asker_team, asker_node, asker_member, holder_team, holder_node, holder_member ON slots BEGIN
    INSERT INTO tally VALUES
        (old.holder_team, old.holder_node, old.holder_member, 0, -(old.state = 'open'), 0, 0),
        (old.asker_team, old.asker_node, old.asker_member, 0, 0, -(old.state = 'open'), 0),
        (new.holder_team, new.holder_node, new.holder_member, 0, new.state = 'open', 0, 0),
        (new.asker_team, new.asker_node, new.asker_member, 0, 0, new.state = 'open', 0);
END;
CREATE TRIGGER slot_removed AFTER DELETE ON slots WHEN old.state = 'open' BEGIN
    INSERT INTO tally VALUES
        (old.holder_team, old.holder_node, old.holder_member, 0, -1, 0, 0),
        (old.asker_team, old.asker_node, old.asker_member, 0, 0, -1, 0);
END;

-- Dead letters are counted for the office as a whole, under the empty address.
CREATE TRIGGER dead_letter_added AFTER INSERT ON dead_letters BEGIN
    INSERT INTO tally VALUES ('', '', 0, 0, 0, 0, 1);
END;
CREATE TRIGGER dead_letter_removed AFTER DELETE ON dead_letters BEGIN
    INSERT INTO tally VALUES ('', '', 0, 0, 0, 0, -1);
END;
