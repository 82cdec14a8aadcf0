-- Where in a chat each thread is held. The anchor is Slack's parent timestamp, or the id of a LINE message.
CREATE TABLE conversations (
    door TEXT NOT NULL, channel TEXT NOT NULL, anchor TEXT NOT NULL,
    who TEXT NOT NULL,
    thread TEXT NOT NULL,
    at REAL NOT NULL,
    reply_token TEXT NOT NULL,
    UNIQUE (door, channel, anchor, who)
);
CREATE INDEX conversations_by_thread ON conversations (thread);
CREATE INDEX conversations_by_time ON conversations (who, channel, at);
CREATE TRIGGER conversation_ends AFTER DELETE ON messages WHEN old.thread = old.id BEGIN
    DELETE FROM conversations WHERE thread = old.id;
END;
