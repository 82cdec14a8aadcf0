import pytest

from tests.hosts.network import Network


@pytest.fixture
def network(tmp_path, tmux):
    with Network(tmp_path) as made:
        yield made
