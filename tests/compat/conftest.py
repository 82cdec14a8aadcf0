from unittest import mock

import pytest

from postman import compat


@pytest.fixture
def old(project):
    """Run `tmux-a2a-postman` as a node, in this process."""

    def run(node, *args, stdin="", code=0):
        with mock.patch("postman.cli.run", compat.run):
            return project(*args, *(["--as", node] if node else []), stdin=stdin, code=code)

    return run
