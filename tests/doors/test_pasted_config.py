"""The config in the docs works as it is pasted."""

import asyncio
import json
import os
import re
import tomllib
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from postman.doors.mcp import PORT
from tests.doors.callers import call
from tests.project import POSTMAN

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", (DOCS / page).read_text(), re.M | re.S)


def whoami(server, env, cwd):
    async def ask():
        assert server["command"] == "postman"
        async with Client(
            StdioServerParameters(command=POSTMAN, args=server["args"], env=env, cwd=cwd)
        ) as client:
            return await call(client, "whoami")

    return asyncio.run(ask())["name"]


@pytest.mark.parametrize("page", ["mcp.md", "a2a.md"])
def test_the_front_matter_passes_check(project, page):
    project.draw(settings=blocks(page, "yaml")[0])
    assert [each for each in project.json("check")["problems"] if "doors" in each["message"]] == []
    assert list(project.office().trusted.settings.doors) == [page.removesuffix(".md")]


def test_cursors_config_finds_the_office_from_any_folder(project):
    pasted = [each.replace("/path/to/project", str(project.path)) for each in blocks("mcp.md", "json")]
    stdio, http = (json.loads(each)["mcpServers"]["postman"] for each in pasted)
    assert whoami(stdio, dict(os.environ), "/") == "mcp/cursor"
    assert http["url"] == f"http://127.0.0.1:{PORT}/mcp"


def test_the_variables_listed_for_codex_are_enough_to_know_its_pane(project, tmux):
    server = tomllib.loads(blocks("mcp.md", "toml")[0])["mcp_servers"]["postman"]
    pane, where = tmux("new-session", "-dP", "-F", "#{pane_id} #{socket_path},#{pid},0", "cat").split()
    project("bind", "worker", "--pane", pane)
    in_pane = {"TMUX": where, "TMUX_PANE": pane}
    assert (
        whoami(server, {name: in_pane[name] for name in server["env_vars"] if name in in_pane}, ".")
        == "worker"
    )
