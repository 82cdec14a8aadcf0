-- Small named values: the compiled chart, and how far each reader of the journal has got.
CREATE TABLE meta (key TEXT PRIMARY KEY, value);

CREATE TABLE journal (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    at REAL NOT NULL,
    event TEXT NOT NULL,
    team TEXT NOT NULL,
    actor TEXT NOT NULL,
    member INTEGER NOT NULL,
    door TEXT NOT NULL,
    pane TEXT NOT NULL,
    id TEXT NOT NULL,  -- the message, dead letter or run that it is about
    node TEXT NOT NULL,  -- the other node that it concerns
    details TEXT NOT NULL  -- JSON
);

-- What the daemon's duties and doors want `status` to say. An empty team means every team.
CREATE TABLE problems (
    source TEXT, team TEXT, kind TEXT, message TEXT, PRIMARY KEY (source, team, kind, message)
) WITHOUT ROWID;

-- The standing part of the briefing that each member last saw.
CREATE TABLE briefed (team TEXT, node TEXT, member INTEGER, text TEXT NOT NULL, PRIMARY KEY (team, node, member));
