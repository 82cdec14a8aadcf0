"""Messages and slots: the one way in, and the one way out."""
