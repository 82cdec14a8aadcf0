CREATE TABLE teams (name TEXT PRIMARY KEY, server TEXT NOT NULL DEFAULT '', session TEXT NOT NULL DEFAULT '');

-- One row for each member that has had a pane.
CREATE TABLE members (
    team TEXT, node TEXT, member INTEGER,
    server TEXT NOT NULL DEFAULT '',
    pane TEXT NOT NULL DEFAULT '',
    state TEXT NOT NULL DEFAULT 'no_pane',
    detail TEXT NOT NULL DEFAULT '',
    worktree TEXT NOT NULL DEFAULT '',
    branch TEXT NOT NULL DEFAULT '',
    PRIMARY KEY (team, node, member)
) WITHOUT ROWID;
