"""The SQLite file that is the only truth, and the files beside it."""
