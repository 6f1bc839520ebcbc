"""What one client does must not hold up another, or the server itself."""

import json
import os
import shutil
import socket
import sys
import threading
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import httpx
import psutil
import pytest
import uvicorn

from d1gguf import D1
from d1gguf.machine import hardware
from d1gguf.request import pictures
from d1gguf.server import admission, endpoint
from d1gguf.server.access import Access
from d1gguf.server.app import create_app
from d1gguf.server.run import listen
from scripts.servers import D1GGUF_SERVE, serving

from .helpers import Q, as_base64, encoded, noise, spy, wait_for

PATH = "/v1/systemone"
BODY = {"state": "a", "questions": {"q": Q}}


@pytest.fixture
def client(demo, tmp_path):
    """Of a server in this process, whose limits a test can change."""
    path = shutil.copy(demo.files.model, tmp_path / "model.gguf")
    with D1.load(path, mmproj=demo.files.projector()) as model, listen("127.0.0.1", 0) as listener:
        server = uvicorn.Server(uvicorn.Config(create_app(model, Access(), 4), log_level="error"))
        (thread := threading.Thread(target=server.run, args=[[listener]])).start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        with httpx.Client(base_url=url, trust_env=False, timeout=120) as connected:
            yield connected
        server.should_exit = True
        thread.join()


@contextmanager
def sent(client, data, missing=0):
    head = (
        f"POST {PATH} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(data) + missing}\r\n\r\n"
    )
    with socket.create_connection(("127.0.0.1", client.base_url.port), 120) as connection:
        connection.sendall(head.encode() + data)
        yield connection


def test_a_body_that_stalls_gets_408(client, monkeypatch):
    monkeypatch.setattr(endpoint, "BODY_SECONDS", 0.05)
    with sent(client, b"{", missing=9) as connection:
        assert connection.recv(12) == b"HTTP/1.1 408"


def test_stalled_uploads_hold_no_place_in_the_queue(client):
    with ExitStack() as stack:
        for _ in range(64):
            stack.enter_context(sent(client, b"{", missing=9))
        assert client.post(PATH, json=BODY).status_code == 200


def test_held_bytes_are_capped_for_large_requests_only(client, monkeypatch):
    monkeypatch.setattr(admission, "MAX_HELD_BYTES", 300_000)
    large = {**BODY, "padding": " " * 200_000}
    with spy(admission.Admission, "hold") as hold, sent(client, b" " * 299_999, missing=9):
        # Until the upload has all arrived, it could be the one that is refused.
        wait_for(lambda: hold.called and hold.call_args.args[1].size == 299_999)
        assert client.post(PATH, json=large).status_code == 429
        assert client.post(PATH, json=BODY).status_code == 200
    wait_for(lambda: client.post(PATH, json=large).status_code == 200)


def test_decoding_holds_up_no_short_request_and_ends_with_a_hang_up(client):
    flatten, release = pictures._flatten, threading.Event()
    heavy = {**BODY, "images": [as_base64(encoded(noise((64, 64))))] * 9}
    with patch.object(
        pictures, "_flatten", side_effect=lambda *given: release.wait() and flatten(*given)
    ) as decode:
        try:
            with sent(client, json.dumps(heavy).encode()), sent(client, json.dumps(heavy).encode()):
                wait_for(lambda: decode.called)
                assert client.post(PATH, json=BODY).status_code == 200
            wait_for(lambda: 'status="499"} 2' in client.get("/metrics").text)
        finally:
            release.set()
        assert client.post(PATH, json={**heavy, "images": heavy["images"][:1]}).status_code == 200
    assert decode.call_count == 2


def test_a_passing_shortage_is_a_retryable_error(client, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(hardware, "available_memory", lambda: 1000)
        response = client.post(PATH, json=BODY)
    assert response.status_code == 503 and response.headers["Retry-After"]
    assert client.post(PATH, json=BODY).status_code == 200


def test_a_deleted_model_is_a_clear_error(client, tmp_path):
    (tmp_path / "model.gguf").unlink()
    assert client.get("/v1/models").status_code == 200
    assert client.post(PATH, json=BODY).status_code == client.get("/health").status_code == 503


@pytest.mark.skipif(sys.platform != "linux", reason="sets a limit of Linux's")
def test_the_server_survives_a_limit_on_its_addresses():
    with serving(D1GGUF_SERVE, "-m", "demo") as server:
        server.ask(**BODY)
        process = psutil.Process(server.process.pid)
        process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + (300 << 20),) * 2)
        response = server.client.post(PATH, json={**BODY, "state": "😀" * 1_999_000})
        assert response.status_code == 400 and server.ask(**BODY)


@pytest.mark.skipif(os.name == "nt", reason="sends a POSIX signal")
def test_sigterm_does_not_wait_for_ever_on_a_client():
    asked = {"x" * 1_900_000 + str(n): Q for n in range(12)}  # a reply that fills every buffer
    with (
        serving(D1GGUF_SERVE, "-m", "demo", "--grace-seconds", 1) as server,
        sent(server.client, json.dumps({**BODY, "questions": asked}).encode()),
    ):
        wait_for(lambda: "decisions_total 12" in server.client.get("/metrics").text)
        server.process.terminate()
        server.process.wait(50)
