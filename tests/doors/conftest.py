import pytest

from tests.doors.serving import Recorder


@pytest.fixture
def recorder():
    """Makes HTTP servers on loopback that stand in for webhooks and hosted services."""
    made = []

    def make(*args, **options):
        made.append(Recorder(*args, **options))
        return made[-1]

    yield make
    for server in made:
        server.close()
