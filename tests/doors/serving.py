import itertools
import json
import os
import signal
import socket
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

from postman.store import outbox
from tests import waiting

NODE_MODULES = Path(__file__).resolve().parents[2] / ".cache/doors/node_modules"
# Below those that the kernel hands out, so that none is taken between choosing it and using it.
_PORTS = itertools.count(10000 + os.getpid() % 40 * 500)


def until(condition, what):
    """A door answers only once its SDK is imported, which takes long on a loaded machine."""
    return waiting.until(condition, what, 120)


def drained(office):
    until(lambda: not outbox.queues(office.store), "the outbox to empty")


def free_port():
    while True:
        with suppress(OSError), socket.create_server(("127.0.0.1", next(_PORTS))) as probe:
            return probe.getsockname()[1]


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def start(project, *ports):
    """Start the daemon, wait for its doors, and return its pid."""
    pid = project.start_daemon()
    until(lambda: all(map(listening, ports)), lambda: f"the doors; status says {project.problems()}")
    return pid


def crash(project):
    office = project.office()
    os.kill(office.status().daemon_pid, signal.SIGKILL)
    until(lambda: not office.status().daemon_running, "the daemon's death")


class Seen(NamedTuple):
    path: str
    headers: object
    body: bytes
    at: float

    @property
    def json(self):
        return json.loads(self.body)


class Recorder(ThreadingHTTPServer):
    """Keeps each request in `seen`. `answer(seen)` gives a status, or (status, headers, JSON)."""

    def __init__(self, answer=lambda seen: 200):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer = answer
        self.seen = []
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def handle_error(self, *_):
        """Tests kill its clients."""

    def close(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        size = int(self.headers.get("content-length", 0))
        if len(body := self.rfile.read(size)) < size:  # its sender was killed
            return
        seen = Seen(self.path, self.headers, body, time.monotonic())
        self.server.seen.append(seen)
        answer = self.server.answer(seen)
        status, headers, data = (answer, {}, {}) if isinstance(answer, int) else answer
        content = json.dumps(data).encode()
        self.send_response(status)
        for name, value in {
            "Content-Type": "application/json",
            "Content-Length": len(content),
            **headers,
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST

    def log_message(self, *_):
        pass
