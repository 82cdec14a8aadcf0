import re
import subprocess

import pytest

from tests.hosts.network import EXAMPLE


@pytest.mark.timeout(400)
def test_the_demo_runs_across_two_offices():
    done = subprocess.run([EXAMPLE / "run.sh"], stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    before, _, after = done.stdout.partition("laptop$ postman ask")
    on_builder, _, on_laptop = before.partition("laptop$ postman host")
    panes = [re.findall(r"%\d+ +(\w+)", output) for output in (on_builder, on_laptop)]
    assert panes == [["worker", "reviewer"], ["messenger", "orchestrator"]]
    assert "greet() now rejects empty names" in after and "Approved: the check is right" in after
    assert "on builder" in after and "0 open requests" in after
