"""Taking a door's port. It comes before the slow imports, so an early caller waits and is not refused."""

import os
import socket

from postman.doors.gate import Gate
from postman.doors.settings import Listener
from postman.errors import MachineFault


def bind(gate: Gate, listener: Listener) -> socket.socket:
    family = socket.AF_INET6 if ":" in listener.host else socket.AF_INET
    try:
        listening = socket.create_server((listener.host, listener.port), family=family, backlog=1024)
    except (OSError, TypeError) as error:
        number = getattr(error, "errno", None) or 0
        cause = os.strerror(number).lower() if number > 0 else "no such host"
        raise MachineFault(
            "cannot_listen", f"cannot listen on {listener.address}: {cause}; change the door's `listen`"
        ) from None
    # Callers' sockets inherit it. Without it a body waits 40 ms for its headers to be acknowledged.
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    gate.opened.set()
    return listening
