"""Bind the address and serve until told to stop."""

import socket
import sys

import uvicorn

from ..api import D1
from ..errors import InvalidRequest
from .access import Access
from .app import create_app


def listen(host: str, port: int) -> socket.socket:
    """Bound before the model loads, so that a taken port is reported at once."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise InvalidRequest(f"cannot listen on {host} port {port}: {error.strerror}") from None
    # Connections inherit this; without it, each reply's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def run(
    model: D1, listener: socket.socket, access: Access, max_queue: int, grace_seconds: int
) -> None:
    """On SIGTERM or Ctrl-C, stop accepting, and give requests in flight a time to finish."""
    # A pass takes the GIL many times, and would wait 5 ms for it behind a large body's parsing.
    sys.setswitchinterval(0.0002)
    app = create_app(model, access, max_queue)
    # No access log: a mistaken client could put a state in the URL.
    config = uvicorn.Config(
        app,
        access_log=False,
        log_level="warning",
        lifespan="off",
        ws="none",
        timeout_graceful_shutdown=grace_seconds,
    )
    host, port = listener.getsockname()[:2]
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    print(f"Serving {model.files.name} on {model.runtime} at {url}", file=sys.stderr, flush=True)
    uvicorn.Server(config).run([listener])
