-- What each member's hooks last said about its agent's conversation.
CREATE TABLE sessions (
    team TEXT, node TEXT, member INTEGER,
    agent TEXT NOT NULL,
    cwd TEXT NOT NULL,  -- where it was launched; some CLIs resume only from there
    id TEXT NOT NULL,  -- empty until the conversation has had a turn
    transcript TEXT NOT NULL,
    asking TEXT NOT NULL,  -- what it asks a person's permission for, in words
    pushes TEXT NOT NULL,  -- JSON: how often each message has kept a turn from ending
    loading TEXT NOT NULL,  -- the conversation that it is still loading, behind a composer that looks ready
    PRIMARY KEY (team, node, member)
) WITHOUT ROWID;

-- The Codex conversations that have called from each pane.
CREATE TABLE claimants (pane TEXT, session TEXT, PRIMARY KEY (pane, session)) WITHOUT ROWID;
