"""Watching the panes, and waking their agents."""
