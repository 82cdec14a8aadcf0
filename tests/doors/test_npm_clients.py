"""Clients that share no code with the server's SDKs. tests/doors/setup.sh installs them."""

import json
import socket
import socketserver
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

import pytest

from tests.doors.callers import TOKENS
from tests.doors.serving import NODE_MODULES
from tests.project import POSTMAN

SCENARIOS = [
    "server-initialize",
    "ping",
    "tools-list",
    "server-sse-multiple-streams",
    "dns-rebinding-protection",
]
MCP_TOOLS = NODE_MODULES / "@modelcontextprotocol"


class AddsTheToken(socketserver.BaseRequestHandler):
    """Neither MCP tool can send a header. All else, Host and Origin too, passes as it is."""

    def handle(self):
        with socket.create_connection(("127.0.0.1", self.server.door_port)) as door:
            threading.Thread(target=self.pump, args=[door, self.request], daemon=True).start()
            self.pump(self.request, door)

    def pump(self, source, sink):
        line_end = b" HTTP/1.1\r\n"
        with suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(
                    data.replace(line_end, line_end + f"Authorization: Bearer {TOKENS['ann']}\r\n".encode())
                )
            sink.shutdown(socket.SHUT_WR)


@pytest.fixture
def mcp_url(doors):
    doors.draw().start_daemon()
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), AddsTheToken) as proxy:
        proxy.daemon_threads, proxy.door_port = True, doors.ports["mcp"]
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{proxy.server_address[1]}"
        proxy.shutdown()


def node(*args, **options):
    return subprocess.Popen(["node", *map(str, args)], stdout=subprocess.PIPE, text=True, **options)


def output(process):
    out, _ = process.communicate(timeout=150)
    assert process.returncode == 0, out
    return out


def test_the_mcp_conformance_scenarios_pass(mcp_url, tmp_path):
    for scenario in SCENARIOS:
        command = [MCP_TOOLS / "conformance/dist/index.js", "server", "--url", f"{mcp_url}/mcp"]
        said = output(node(*command, "--scenario", scenario, cwd=tmp_path))
        assert "SUCCESS" in said and " 0 failed, 0 warnings" in said, said


def test_the_mcp_inspector_asks_over_every_transport(doors, mcp_url, project):
    for target in ([f"{mcp_url}/mcp"], [f"{mcp_url}/sse"], [POSTMAN, "mcp"]):
        call = ["--method", "tools/call", "--tool-name", "ask", "--tool-arg", "body=Job", "timeout=120"]
        # This is what `--cli` runs.
        asking = node(MCP_TOOLS / "inspector/cli/build/index.js", *target, *call)
        doors.answer(f"Done for {target[-1]}")
        (answer,) = json.loads(json.loads(output(asking))["content"][0]["text"])["messages"]
        assert answer["body"] == f"Done for {target[-1]}"


def test_the_javascript_a2a_client_sends_streams_lists_and_cancels(doors, tmp_path):
    doors.draw().start_daemon()
    script = tmp_path / "client.mjs"
    script.write_text((Path(__file__).parent / "a2a_client.mjs").read_text())
    (tmp_path / "node_modules").symlink_to(NODE_MODULES)
    client = node(script, doors.a2a_url, TOKENS["ann"])
    assert [doors.answer().body for _ in range(2)] == ["blocking", "streaming"]
    assert json.loads(output(client)) == {
        "answer": "Done",
        "fetched": "TASK_STATE_COMPLETED",
        "streamed": ["task", "artifactUpdate", "statusUpdate"],
        "cancelled": "TASK_STATE_CANCELED",
        "listed": 3,
    }
