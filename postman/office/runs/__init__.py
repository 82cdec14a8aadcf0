"""`postman run`: the command, its approval and its evidence."""
