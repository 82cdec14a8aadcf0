import os
import sys

import pytest

from tests.tmux import Tmux


@pytest.fixture(autouse=True)
def tmux(tmp_path, monkeypatch):
    """Every test has a scratch home and a private tmux socket, in this process and in its children."""
    home = tmp_path / "home"
    home.mkdir()
    for name in list(os.environ):
        if name.startswith(("TMUX", "POSTMAN_", "XDG_", "CLAUDE", "CODEX", "GEMINI", "OPENCODE", "GIT_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("SHELL", "/bin/sh")
    monkeypatch.setenv("LANG", "C.UTF-8")
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    server = Tmux(os.environ)
    yield server
    server.close()
