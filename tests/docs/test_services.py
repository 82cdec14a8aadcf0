"""The service files' own commands, run as systemd, launchd and tmux would run them."""

import configparser
import os
import plistlib
import subprocess
from pathlib import Path

import pytest

from tests.project import POSTMAN
from tests.waiting import until

SERVICES = Path(__file__).parents[2] / "examples/services"


def systemd(home):
    unit = configparser.ConfigParser(interpolation=None)
    unit.read(SERVICES / "postman@.service")
    return unit["Service"]["ExecStart"].replace("%h", str(home)).split(), home / "my-project"


def launchd(home):
    return plistlib.loads((SERVICES / "postman.plist").read_bytes())["ProgramArguments"], "/"


@pytest.mark.parametrize("service", [systemd, launchd])
def test_a_service_runs_the_daemon_and_ends_cleanly_when_told(project, service):
    home = Path.home()
    (home / ".local/bin").mkdir(parents=True)
    (home / ".local/bin/postman").symlink_to(POSTMAN)
    (home / "my-project").symlink_to(project.path)
    command, folder = service(home)
    daemon = subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL)
    until(lambda: project.json("status")["daemon"]["pid"] == daemon.pid, "the daemon")
    daemon.terminate()
    assert daemon.wait() == 0 and project.problems() == {}


def test_the_status_bar_shows_what_is_open(project, tmux):
    project("send", "--as", "worker", "--to", "reviewer", "--reply-required", "-m", "x")
    tmux.pane("shell", session="inner", cwd=project.path)
    tmux("source-file", SERVICES / "tmux.conf")
    viewer = tmux.pane("viewer", f"env -u TMUX tmux -S {tmux.socket} attach -t inner", cwd=os.sep)
    until(lambda: "1 open" in tmux.screen(viewer), lambda: tmux.screen(viewer))
