"""One file per agent CLI: launch it, read its screen, wire its hooks."""
