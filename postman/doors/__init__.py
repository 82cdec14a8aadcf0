"""Ways in from outside: MCP, A2A, Slack, LINE and other hosts."""
