"""The chart's own commands, and what postman says within an agent's turn."""
