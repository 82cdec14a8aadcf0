"""`make bench`. Each file here has a `run(bench)`; docs/performance.md holds the figures."""

import sys

sys.path.append(sys.path.pop(0))  # measure the installed postman, and not the checkout's that would shadow it
