"""A team in tmux: who sits in which pane, and how its agents start, pause and end."""
