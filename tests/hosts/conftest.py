import pytest

from tests.hosts.network import Network


@pytest.fixture
def network(tmp_path, tmux):
    with Network(tmp_path) as made:
        yield made


@pytest.fixture
def laptop(network):
    return network.host("laptop")


@pytest.fixture
def builder(network):
    return network.host("builder")
