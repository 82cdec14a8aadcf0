"""One chart, one store and one caller: the API that verbs, doors and the daemon share."""
