import pytest

from postman.runtimes import NAMES
from tests.agents.team import Team


def pytest_collection_modifyitems(items):
    """Real CLIs start slowly on a loaded machine, and a wait that fails should be the one to say why."""
    for item in items:
        if "team" in item.fixturenames:
            item.add_marker(pytest.mark.timeout(600))


@pytest.fixture
def team(project, tmux):
    made = Team(project, tmux)
    yield made
    made.close()


@pytest.fixture(params=NAMES)
def cli(request):
    return request.param
