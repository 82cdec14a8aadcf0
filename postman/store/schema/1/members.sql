CREATE TABLE teams (name TEXT PRIMARY KEY) WITHOUT ROWID;

-- One row for each member that has had a pane.
CREATE TABLE members (
    team TEXT, node TEXT, member INTEGER,
    server TEXT NOT NULL DEFAULT '',
    pane TEXT NOT NULL DEFAULT '',
    state TEXT NOT NULL DEFAULT 'no_pane',
    detail TEXT NOT NULL DEFAULT '',
    worktree TEXT NOT NULL DEFAULT '',
    branch TEXT NOT NULL DEFAULT '',
    occupant TEXT NOT NULL DEFAULT '',  -- tells one living agent from the next
    carry_on INTEGER NOT NULL DEFAULT 0,  -- its work was cut short, by a pause or a crash
    restarts TEXT NOT NULL DEFAULT '',  -- when, for the last few
    PRIMARY KEY (team, node, member)
) WITHOUT ROWID;

-- An empty node is the whole team.
CREATE TABLE pauses (team TEXT, node TEXT, since REAL NOT NULL, PRIMARY KEY (team, node)) WITHOUT ROWID;
