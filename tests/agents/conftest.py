import pytest

from postman.runtimes import NAMES
from tests.agents.team import Team


@pytest.fixture
def team(project, tmux):
    made = Team(project, tmux)
    yield made
    made.close()


@pytest.fixture(params=NAMES)
def cli(request):
    return request.param
