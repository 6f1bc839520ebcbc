import gzip
import json
import os
import random
import re
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psutil
import pytest

from d1gguf import InvalidRequest
from d1gguf.server.access import Access
from d1gguf.server.body import zstd
from d1gguf.server.dialect import with_protocol_confidence
from scripts.servers import D1GGUF_SERVE, serving

from .helpers import (
    KEY,
    QUESTIONS,
    REFUND,
    Q,
    as_base64,
    assert_same,
    encoded,
    noise,
    text,
    wait_for,
)

PATH = "/v1/systemone"
BODY = {"state": REFUND, "questions": QUESTIONS}
PNG = encoded(noise((64, 64)))
BASE64 = as_base64(PNG)
DATA_URL = f"data:image/png;base64,{BASE64}"
PLACEHOLDER = f"<image:{'0' * 32}>"


def metric(server, name):
    found = re.search(rf"^d1gguf_{re.escape(name)} (\S+)", server.client.get("/metrics").text, re.M)
    return float(found[1]) if found else 0


@contextmanager
def abandoned(server, body):
    """Sends a request, and hangs up at the end of the block."""
    data = json.dumps(body).encode()
    head = f"POST {PATH} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(data)}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", server.client.base_url.port)) as connection:
        connection.sendall(head.encode() + data)
        yield


def test_confidence_follows_the_protocol():
    probabilities = {"0": 0.6, "1": 0.3, "2": 0.1}
    answers = {kind: {"type": kind, "probabilities": probabilities} for kind in ("choice", "score")}
    with_protocol_confidence({"answers": answers})
    assert [answer["confidence"] for answer in answers.values()] == pytest.approx([0.4, 0.25])


def test_every_picture_form_reaches_the_model(server, alone):
    def ask(**fields):
        return server.client.post(PATH, json={"questions": QUESTIONS, **fields}).json()

    expected = alone(None, QUESTIONS, [PNG])
    asset = {"type": "image", "format": "png", "data_base64": BASE64}
    assert_same(ask(state=None, images=[DATA_URL]), expected)
    assert_same(ask(state=None, files=[DATA_URL]), expected)
    assert_same(ask(state=None, images=[BASE64]), expected)
    assert_same(ask(state=PLACEHOLDER, assets={PLACEHOLDER: asset}), expected)
    assets = {PLACEHOLDER: {"type": "image", "part": "asset-0"}}
    request = {"state": f"See {PLACEHOLDER}", "questions": QUESTIONS, "assets": assets}
    parts = {"request": (None, json.dumps(request)), "asset-0": ("a.png", PNG)}
    reply = server.client.post(PATH, files=parts).json()
    assert_same(reply, alone("See [picture 1]", QUESTIONS, [PNG]))
    words, picture = (
        {"type": "text", "text": "hi"},
        {"type": "image_url", "image_url": {"url": DATA_URL}},
    )
    other = encoded(noise((64, 64), 1))
    reply = ask(state=[{"content": [picture, words]}], images=[as_base64(other)])
    assert_same(reply, alone([{"content": [words]}], QUESTIONS, [other, PNG]))


@pytest.mark.parametrize(("name", "compress"), [("gzip", gzip.compress), ("zstd", zstd.compress)])
def test_compressed_bodies(server, alone, name, compress):
    def post(data):
        return server.client.post(PATH, content=data, headers={"Content-Encoding": name})

    whole = compress(json.dumps(BODY).encode())
    assert_same(post(whole).json(), alone(REFUND, QUESTIONS))
    assert post(whole[:-9]).status_code == 422
    assert post(compress(b" " * (33 << 20))).status_code == 413


MULTIPART = {"Content-Type": "multipart/form-data; boundary=b"}
PART = b'--b\r\nContent-Disposition: form-data; name="request"\r\n\r\n' + json.dumps(BODY).encode()
REFUSED = {
    "body size": (413, {"content": b" " * (33 << 20)}),
    "values": (413, {"content": b"[" + b"0," * 600_000 + b"0]"}),
    "nesting": (422, {"content": b"[" * 50_000}),
    "depth": (422, {"json": {**BODY, "state": json.loads("[" * 70 + "]" * 70)}}),
    "questions": (422, {"json": {**BODY, "questions": {str(n): Q for n in range(1025)}}}),
    "tokens": (400, {"json": {**BODY, "state": " the" * 33_000}}),
    "surrogate": (422, {"content": rb'{"state": 1, "questions": {"\ud800": {}}}'}),
    "deep questions": (
        422,
        {
            "json": {
                **BODY,
                "questions": json.loads("[" * 600 + "]" * 600),
                "assets": {"a": {"type": "image", "data_base64": BASE64}},
            }
        },
    ),
    "misnamed picture": (422, {"json": {**BODY, "picture": [BASE64]}}),
    "a path": (422, {"json": {**BODY, "images": [__file__]}}),
    "a URL": (422, {"json": {**BODY, "images": ["http://127.0.0.1/a.png"]}}),
    "no picture": (422, {"json": {**BODY, "images": ["aGk="]}}),
    "encoding": (415, {"content": b"x", "headers": {"Content-Encoding": "br"}}),
    "cut off": (422, {"content": PART + b"\r\n--b\r\nContent-", "headers": MULTIPART}),
    "stray part": (422, {"files": {"request": (None, json.dumps(BODY)), "x": ("a.png", PNG)}}),
    "origin": (403, {"json": BODY, "headers": {"Origin": "http://example.org"}}),
    "null origin": (403, {"json": BODY, "headers": {"Origin": "null"}}),
    "host": (403, {"json": BODY, "headers": {"Host": "example.org"}}),
}


@pytest.mark.parametrize("kind", REFUSED)
def test_refusals_have_the_protocols_shape(server, kind):
    status, request = REFUSED[kind]
    response = server.client.post(PATH, **request)
    assert response.status_code == status and response.headers["x-typesafe-request-id"]
    detail = response.json()["detail"]
    if status == 422:
        assert detail[0].keys() == {"loc", "msg", "type"}
    else:
        assert detail.keys() == {"error_type", "message"}


def test_a_key_guards_all_but_the_public_pages(keyed_server):
    client = keyed_server.client
    for path in ("/v1/models", "/metrics"):
        assert client.get(path).status_code == 401
        assert client.get(path, headers={"Authorization": f"Bearer {KEY}x"}).status_code == 401
        assert client.get(path, headers={"Authorization": f"Bearer {KEY}"}).status_code == 200
    assert client.get("/health").json()["device"]


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "board.local"])
def test_other_addresses_need_a_key_or_an_opt_out(host):
    with pytest.raises(InvalidRequest, match="--no-auth"):
        Access.for_address(host, None, False, [], [])
    with pytest.raises(InvalidRequest, match="not empty"):
        Access.for_address(host, "", False, [], [])
    assert Access.for_address(host, KEY, False, [], []).key == KEY
    assert host in Access.for_address(host, None, True, [], []).names


def test_sixteen_clients_get_the_answers_they_get_alone(server, alone):
    requests = [(text(4 + 11 * n, n), QUESTIONS, [PNG] * (n % 5 == 0)) for n in range(16)]
    with ThreadPoolExecutor(16) as clients:
        replies = list(clients.map(lambda request: server.ask(*request), requests))
    for request, reply in zip(requests, replies, strict=True):
        assert_same(reply, alone(*request))


def test_work_for_a_client_that_left_is_dropped_and_its_retry_goes_on(server):
    body = {"state": text(16_000, 7), "questions": {"q": Q}}
    left = metric(server, 'requests_total{status="499"}')
    with abandoned(server, body):
        wait_for(lambda: metric(server, "requests_in_flight") == 1)
        for _ in range(10):  # each overtakes it after one more of its passes
            server.ask(**BODY)
    wait_for(lambda: metric(server, 'requests_total{status="499"}') == left + 1)
    assert 250 < server.ask(**body)["x_reused_tokens"] < 16_000


@pytest.mark.skipif(os.name == "nt", reason="sends a POSIX signal")
def test_sigterm_finishes_what_is_in_flight_and_logs_hold_no_state():
    with serving(D1GGUF_SERVE, "-m", "demo") as server, ThreadPoolExecutor() as pool:
        server.client.post(f"{PATH}?state=secret", json={"state": "secret", "questions": 1})
        reply = pool.submit(server.ask, "secret " + text(8000), QUESTIONS)
        wait_for(lambda: metric(server, "requests_in_flight") == 1)
        server.process.terminate()
        assert reply.result()["answers"].keys() == QUESTIONS.keys()
        server.process.wait(60)
        assert "Serving demo" in server.log() and "secret" not in server.log()


def test_soak_with_overload_and_disconnects(f32, alone, monkeypatch):
    # glibc then returns freed blocks at once, so resident size shows leaks and not its own hoard.
    monkeypatch.setenv("MALLOC_MMAP_THRESHOLD_", "65536")

    def client(seed):
        words = random.Random(seed % 200).randint(5, 300)
        body = {"state": text(words, seed), "questions": QUESTIONS}
        if seed % 5 == 0:
            with abandoned(server, body):
                return None
        # Retrying makes every round the same amount of work, however many are turned away.
        for _ in range(2000):
            if (response := server.client.post(PATH, json=body)).status_code != 429:
                break
            waits.append(response.headers["Retry-After"])
            time.sleep(0.05)
        return body, response.raise_for_status().json()

    results, sizes, waits = [], [], []
    with serving(D1GGUF_SERVE, *f32.flags, "--max-queue", 6, "--cache-mb", 8) as server:
        for start in range(0, 1600, 200):
            with ThreadPoolExecutor(9) as clients:
                results += filter(None, clients.map(client, range(start, start + 200)))
            wait_for(lambda: metric(server, "requests_in_flight") == 0)
            sizes.append(psutil.Process(server.process.pid).memory_info().rss)
        assert "Traceback" not in server.log()
    assert waits and len(results) == 1280
    assert min(sizes[-3:]) - max(sizes[:3]) < 15 << 20, sizes
    for body, reply in results[::20]:
        assert_same(reply, alone(**body))


def test_only_named_origins_may_call_and_read(server, f32):
    page, body = "http://localhost:5173", {"state": "x", "questions": {"q": Q}}
    asks = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "x-sdk"}

    def allowed(response):
        return response.headers.get("access-control-allow-origin")

    assert not allowed(server.client.options("/v1/systemone", headers={"Origin": page, **asks}))
    for key in ([], ["--api-key", KEY]):
        with serving(D1GGUF_SERVE, *f32.flags, "--allow-origin", page.upper() + "/", *key) as own:
            first = own.client.options("/v1/decisions", headers={"Origin": page, **asks})
            assert (first.status_code, allowed(first)) == (200, page)
            reply = own.client.post("/v1/systemone", json=body, headers={"Origin": page})
            assert (reply.status_code, allowed(reply)) == (401 if key else 200, page)
            other = own.client.post("/v1/systemone", json=body, headers={"Origin": page + "0"})
            assert other.is_error and not allowed(other)


def test_origins_are_checked_at_the_start():
    def origins(*given, key=None):
        return Access.for_address("127.0.0.1", key, False, [], given).origins

    assert origins("https://App.example:443") == {"https://app.example"}
    assert origins("*", key=KEY) == {"*"}
    for wrong in ("*", "null", "localhost:5173", "http://a.example/page", "http://*.example"):
        with pytest.raises(InvalidRequest, match="--allow-origin"):
            origins(wrong)


def test_a_multi_question_counts_once_for_each_option(server):
    asked = {name: {"type": "multi", "criteria": list(map(str, range(600)))} for name in "ab"}
    reply = server.client.post("/v1/systemone", json={"state": "x", "questions": asked})
    assert reply.status_code == 422 and "1200 asked" in reply.text
