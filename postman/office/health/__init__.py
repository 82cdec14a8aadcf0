"""What `status` says: who owes what, and what needs a person."""
