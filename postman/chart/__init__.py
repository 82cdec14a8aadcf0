"""postman.md, parsed: nodes, routes, groups, contracts and settings."""
