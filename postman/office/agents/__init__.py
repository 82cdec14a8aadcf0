"""Agents over their lives: made, linked, renamed, archived and purged, always by editing postman.md."""
