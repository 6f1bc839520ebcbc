"""Start llama-server or `d1gguf serve` on loopback, for comparisons and tests."""

import base64
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any

import httpx

from .llama_source import SERVER

LLAMA_SERVER = [str(SERVER)]
D1GGUF_SERVE = [sys.executable, "-m", "d1gguf", "serve"]


@dataclass(frozen=True)
class Server:
    url: str
    process: subprocess.Popen[bytes]
    client: httpx.Client
    output: IO[bytes]

    def ask(self, state: Any, questions: Any, images: Sequence[bytes] = ()) -> Any:
        urls = [f"data:image/png;base64,{base64.b64encode(image).decode()}" for image in images]
        body = {"state": state, "questions": questions, **({"images": urls} if urls else {})}
        return self.client.post("/v1/systemone", json=body).raise_for_status().json()

    def log(self) -> str:
        self.output.seek(0)
        return self.output.read().decode(errors="replace")


@contextmanager
def serving(program: Sequence[str], *flags: object) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    command = [*program, *map(str, flags), "--host", "127.0.0.1", "--port", str(port)]
    fresh = httpx.Limits(max_keepalive_connections=0)  # an idle one may be closed under a request
    with (
        tempfile.TemporaryFile("a+b") as output,
        httpx.Client(base_url=url, timeout=3600, trust_env=False, limits=fresh) as client,
        subprocess.Popen(command, stdout=output, stderr=output) as process,
    ):
        server = Server(url, process, client, output)
        try:
            _wait_until_healthy(server)
            yield server
        finally:
            process.kill()


def _wait_until_healthy(server: Server) -> None:
    deadline = time.monotonic() + 300
    while server.process.poll() is None and time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if server.client.get("/health").is_success:
                return
        time.sleep(0.05)
    raise RuntimeError(f"the server did not start:\n{server.log()}")
