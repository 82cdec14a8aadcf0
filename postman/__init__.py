"""A mailbox and organisation chart for AI coding agents in tmux panes."""

__version__ = "0.1.0"
