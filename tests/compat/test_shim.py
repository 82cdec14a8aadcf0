import json
import os
import subprocess
from pathlib import Path

import pytest


@pytest.fixture
def shim(monkeypatch):
    path = Path.home() / ".local/bin/tmux-a2a-postman"
    monkeypatch.setenv("PATH", str(path.parent), prepend=os.pathsep)
    return path


def test_the_shim_is_put_on_path_and_taken_away(project, shim):
    assert project.json("shim") == project.json("shim") == {"path": str(shim), "on_path": True}
    done = subprocess.run(["tmux-a2a-postman", "pop", "--as", "worker"], capture_output=True, check=True)
    assert json.loads(done.stdout) == {"status": "empty"}
    project("shim", "--remove")
    assert not shim.exists()


@pytest.mark.parametrize("flags", [[], ["--remove"]])
def test_the_real_command_is_never_touched(project, shim, flags):
    shim.parent.mkdir(parents=True)
    shim.write_bytes(b"\x7fELF")
    assert "left alone" in project("shim", *flags, code=2).err
    assert shim.read_bytes() == b"\x7fELF"


def test_a_folder_that_is_not_on_path_is_pointed_out(project):
    assert f"export PATH={project.path}/bin:" in project("shim", "--dir", "bin").err
