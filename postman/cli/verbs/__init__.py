"""One file per verb: parse, call the office, print."""
