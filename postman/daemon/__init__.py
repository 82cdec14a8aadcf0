"""One loop and its duties."""
