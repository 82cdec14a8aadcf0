"""Requests that stall: reminders, escalation, deadlocks and loops."""
