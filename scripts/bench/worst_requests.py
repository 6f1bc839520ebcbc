"""How long a short request to the demo server waits while the worst allowed ones are in flight.

Run: python -m scripts.bench.worst_requests     (Linux only; the server gets 1.5 GB of addresses)
"""

import base64
import gzip
import io
import json
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import psutil
from PIL import Image

from ..servers import D1GGUF_SERVE, Server, serving

SPARE_ADDRESSES = 1_500_000_000
SECONDS, CLIENTS = 6, 8
QUESTION = {"type": "noul", "instructions": "Is the parcel late?"}


def _body(**fields: Any) -> bytes:
    document = {"state": "a", "questions": {"q": QUESTION}, **fields}
    return json.dumps(document, ensure_ascii=False).encode()


def _blank_picture(size: tuple[int, int]) -> str:
    Image.new("1", size).save(file := io.BytesIO(), "PNG")
    return base64.b64encode(file.getvalue()).decode()


def _worst() -> Iterator[tuple[str, bytes, int]]:
    """A name, a body, and how many clients send it."""
    choice = {"type": "choice", "criteria": [f"o{n}" for n in range(40)]}
    many = {f"q{n}": {**choice, "instructions": f"{n}?"} for n in range(1024)}
    yield "64 pictures of 48 megapixels", _body(images=[_blank_picture((8000, 6000))] * 64), CLIENTS
    yield (
        "11 pictures of 88 megapixels",
        _body(images=[_blank_picture((11000, 8000))] * 11),
        CLIENTS,
    )
    yield "2 million spaces", _body(state=" " * 1_999_000), CLIENTS
    yield "2 million emoji", _body(state="😀" * 1_999_000), CLIENTS
    yield "32,000 tokens", _body(state=" the" * 32_000), CLIENTS
    yield "a full queue of 2,000 tokens", _body(state=" the" * 2000), 60
    yield "1,024 questions of 40 options", _body(questions=many), CLIENTS
    yield "490,000 JSON values", _body(state=[[]] * 245_000), CLIENTS
    multi = {"type": "multi", "instructions": "a " * 900, "criteria": [*map(str, range(1000))]}
    yield "a long multi question of 1,000 options", _body(questions={"q": multi}), CLIENTS
    asked = [{**QUESTION, "type": "predicate"}]
    for name, role in (("valid", "user"), ("invalid", "x")):
        messages = [{"role": role, "content": "a"}] * 80_000
        yield (
            f"80,000 {name} messages",
            json.dumps({"input": messages, "questions": asked}).encode(),
            CLIENTS,
        )
    yield "31 MiB, sent as 32 KiB", gzip.compress(_body(padding="a" * (31 << 20))), 60


def _send(server: Server, body: bytes, links: list[socket.socket], stop: threading.Event) -> None:
    encoding = "gzip" if body.startswith(b"\x1f\x8b") else "identity"
    path = "decisions" if body.startswith(b'{"input"') else "systemone"
    head = (
        f"POST /v1/{path} HTTP/1.1\r\nHost: localhost\r\nContent-Encoding: {encoding}\r\n"
        f"Content-Length: {len(body)}\r\n\r\n"
    )
    while not stop.is_set():
        address = "127.0.0.1", server.client.base_url.port
        with suppress(OSError), socket.create_connection(address) as link:
            links.append(link)
            # Another opening each time, or the cache would answer.
            link.sendall(head.encode() + body.replace(b" the" * 4, b"%016d" % len(links), 1))
            link.recv(1)


def _waits(server: Server, body: bytes, clients: int) -> list[float]:
    waits, stop = [], threading.Event()
    links: list[socket.socket] = []
    for _ in range(clients):
        threading.Thread(target=_send, args=(server, body, links, stop), daemon=True).start()
    end = time.monotonic() + SECONDS
    while (started := time.monotonic()) < end:
        server.ask(f"My parcel {started} is late.", {"q": QUESTION})
        waits.append(time.monotonic() - started)
        time.sleep(0.1)
    stop.set()
    for link in links:
        with suppress(OSError):
            link.shutdown(socket.SHUT_RDWR)
    return waits


def main() -> None:
    with serving(D1GGUF_SERVE, "-m", "demo") as server:
        process = psutil.Process(server.process.pid)
        process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + SPARE_ADDRESSES,) * 2)
        for name, body, clients in _worst():
            waits = _waits(server, body, clients)
            print(
                f"{name}, {clients} clients: the longest of {len(waits)} short requests took "
                f"{max(waits):.2f} s; resident {process.memory_info().rss / 1e6:.0f} MB",
                flush=True,
            )
            time.sleep(2)


if __name__ == "__main__":
    main()
