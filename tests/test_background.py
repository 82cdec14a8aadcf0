"""Background work starts in one module, loses no error or wake-up, and stops when asked."""

import ast
import threading
from pathlib import Path

import pytest

from postman import background
from tests.waiting import until

AN_HOUR = 3600
STARTERS = {"Thread", "Timer", "start_new_thread", "ThreadPool", "ThreadPoolExecutor", "to_thread"}


def starters_in(source):
    """Return the thread-starting names that the source imports or reaches through a module."""
    nodes = list(ast.walk(ast.parse(source)))
    imported = {node.name for node in nodes if isinstance(node, ast.alias)}
    return STARTERS & (imported | {node.attr for node in nodes if isinstance(node, ast.Attribute)})


def test_only_background_starts_a_thread():
    package = Path(background.__file__).parent
    found = {str(path.relative_to(package)): starters_in(path.read_text()) for path in package.rglob("*.py")}
    assert {path: names for path, names in found.items() if names} == {
        "background.py": {"Thread"},
        # No background work: an event loop hands its blocking calls to a pool, and awaits each.
        "doors/async_office.py": {"ThreadPoolExecutor"},
        "cli/top/actions.py": {"to_thread"},
    }


def test_started_work_gives_its_result_or_its_exception():
    assert background.start("name", lambda: threading.current_thread().name).result(30) == "name"
    with pytest.raises(ZeroDivisionError):
        background.start("divide", lambda: 1 / 0).result(30)


def test_a_wake_during_a_step_is_not_lost_and_a_stop_cuts_the_wait_short():
    steps = []

    def step():
        if not steps:
            worker.wake()
        steps.append("step")
        return AN_HOUR

    worker = background.Worker("test", step, finish=lambda: steps.append("finish"))
    worker.start()
    until(lambda: len(steps) == 2)
    worker.stop()
    worker.join(30)
    assert (steps, worker.running) == (["step", "step", "finish"], False)


@pytest.mark.parametrize("error", [OSError("no room"), SystemExit(1)])
def test_a_failed_step_is_reported_and_tried_again(error):
    reports = []

    def step():
        if not reports:
            raise error
        worker.stop()
        return AN_HOUR

    worker = background.Worker("test", step, retry=0, report=reports.append)
    worker.run()
    assert reports == [error, None]


def test_an_error_that_nobody_asked_for_is_logged(caplog):
    worker = background.Worker("the test", lambda: worker.stop() or 1 / 0, finish=lambda: [][0])
    worker.start()
    until(lambda: len(caplog.records) == 2)
    assert [each.exc_info[0] for each in caplog.records] == [ZeroDivisionError, IndexError]
