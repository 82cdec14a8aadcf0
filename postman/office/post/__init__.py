"""What the office adds to the mail layer: sending, reading, asking, searching and scheduling."""
