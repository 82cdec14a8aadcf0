from contextlib import closing

import pytest

from tests.hosts.network import Host, Network


@pytest.fixture
def network(tmp_path, tmux):
    with Network(tmp_path) as made:
        yield made


@pytest.fixture
def laptop(tmp_path, tmux):
    with closing(Host(tmp_path / "laptop", "laptop")) as host:
        yield host


@pytest.fixture
def builder(tmp_path, tmux):
    with closing(Host(tmp_path / "builder", "builder")) as host:
        yield host
