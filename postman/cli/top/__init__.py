"""`postman top`: rows.py reads what is shown, desk.py does what a key asks, and the rest is Textual."""
