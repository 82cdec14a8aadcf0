"""A scripted team: it needs no model or key, is woken by real nudges, and calls the real commands."""
