"""tmux: which panes exist, what they show, and how to nudge one."""
