"""What tmux-a2a-postman's users bring along: its mail, and its footer."""
