"""`make bench`. Each file here has a `run(bench)`; docs/performance.md holds the figures."""
