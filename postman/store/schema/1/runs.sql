-- What `postman run` ran. The whole output is a file in the runner's workspace.
CREATE TABLE runs (
    id TEXT PRIMARY KEY,
    team TEXT NOT NULL, node TEXT NOT NULL, member INTEGER NOT NULL,
    at REAL NOT NULL,
    command TEXT NOT NULL,  -- JSON: arguments, folder, label, category, reason
    result TEXT NOT NULL  -- JSON: exit code, seconds, commit, dirty, the output's tail
);

-- The requests that ask leave to run a command. The decision is the request's answer.
CREATE TABLE approvals (
    seq INTEGER PRIMARY KEY,  -- the request's
    command TEXT NOT NULL,  -- JSON, as in runs
    lasts REAL NOT NULL,
    spent TEXT NOT NULL  -- empty while it stands; then what it was at its end: approved, denied, expired or cancelled
);
CREATE INDEX unspent ON approvals (seq) WHERE spent = '';
CREATE TRIGGER approval_removed AFTER DELETE ON messages BEGIN
    DELETE FROM approvals WHERE seq = old.seq;
END;
