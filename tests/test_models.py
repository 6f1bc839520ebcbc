"""Downloads run against a mock hub on loopback, with the demo's files under the official names."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from d1gguf import D1, InvalidRequest, ModelError, models

from .helpers import ROOT, altered

MODEL = models.DEMO_FOLDER / "demo-Q4_K_M.gguf"
PROJECTOR = models.DEMO_FOLDER / "mmproj-demo-BF16.gguf"
FILES = {"d1-3B-Q4_K_M.gguf": MODEL.read_bytes(), "mmproj-d1-3B-BF16.gguf": PROJECTOR.read_bytes()}
REVISION = "a" * 40


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.paths.append(self.path)
        name = self.path.removeprefix(f"/org/repo/resolve/{REVISION}/")
        if self.server.fault == "refuse" or name not in FILES:
            self.send_error(403 if name in FILES else 404)
            return b""
        start = int(self.headers.get("Range", "bytes=0-")[6:].partition("-")[0])
        data = FILES[name][start:]
        self.send_response(206 if start else 200)
        self.send_header("X-Repo-Commit", REVISION)
        self.send_header("ETag", hashlib.sha256(FILES[name]).hexdigest())
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        return {"cut": data[: len(data) // 50], "corrupt": data[::-1]}.get(self.server.fault, data)

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path):
    facts = {n: {"size": len(d), "sha256": hashlib.sha256(d).hexdigest()} for n, d in FILES.items()}
    lock = tmp_path / "models.lock"
    lock.write_text(
        json.dumps({"gguf": {"repo": "org/repo", "revision": REVISION, "files": facts}})
    )
    program = (
        "import pathlib, d1gguf.models as m, d1gguf.cli as c;"
        f"m.LOCK_PATH = pathlib.Path({str(lock)!r}); c.main()"
    )
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.fault, server.paths = None, []
        environment = {
            **os.environ,
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path / "hub"),
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_DISABLE_TELEMETRY": "1",
        }
        server.run = lambda *arguments: subprocess.run(
            [sys.executable, "-c", program, *arguments],
            env=environment,
            capture_output=True,
            text=True,
        )
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


ASK = "ask", "--state", "Refund me.", "--noul", "Refund?", "--json"


def failed_checks(hub):
    """The demo poses as an official file here, which only the recorded outputs can tell."""
    findings = json.loads(hub.run("doctor", "--json").stdout)["findings"]
    return [finding["check"] for finding in findings if finding["status"] == "failed"]


def test_first_use_downloads_and_later_use_is_offline(hub, tmp_path):
    first = hub.run(*ASK)
    assert first.returncode == 0 and "USD 10 million" in first.stderr
    assert "does not answer as recorded: the prompt's token ids differ" in first.stderr
    hub.paths.clear()
    assert json.loads(hub.run(*ASK).stdout) == json.loads(first.stdout)
    model, _ = map(Path, hub.run("pull").stdout.splitlines())
    assert model == tmp_path / f"hub/hub/models--org--repo/snapshots/{REVISION}/d1-3B-Q4_K_M.gguf"
    assert failed_checks(hub) == ["recorded d1-3B outputs"] and hub.paths == []
    model.resolve().chmod(0o644)
    model.write_bytes(model.read_bytes()[::-1])
    assert "is damaged" in hub.run("doctor").stdout
    assert hub.run("pull").returncode == 0
    assert model.read_bytes() == MODEL.read_bytes()


@pytest.mark.parametrize(
    ("fault", "cause"), [("cut", "could not download"), ("corrupt", "sha256"), ("refuse", "403")]
)
def test_a_failed_download_says_what_to_do_and_can_be_retried(hub, fault, cause):
    hub.fault = fault
    failed = hub.run(*ASK)
    assert (failed.returncode, failed.stdout) == (2, "")
    assert cause in failed.stderr and "Traceback" not in failed.stderr
    assert "--model PATH" in failed.stderr and "--model demo" in failed.stderr
    hub.fault = None
    assert hub.run(*ASK).returncode == 0


def test_a_file_is_hashed_once(tmp_path, monkeypatch):
    (path := tmp_path / "file").write_bytes(b"abc")
    assert models.sha256_of(path) == hashlib.sha256(b"abc").hexdigest()
    opened = Path.open
    monkeypatch.setattr(Path, "open", lambda p, *a, **k: opened(p, *a, **k) if p != path else 1 / 0)
    assert models.sha256_of(path) == hashlib.sha256(b"abc").hexdigest()


def test_the_lock_holds_the_published_hashes(shared):
    facts = json.loads((shared / "lock-facts.json").read_text())
    for section in ("gguf", "pytorch"):
        for name, file in models.locked_files(section).items():
            known = facts[section]["files"][name]
            assert file.sha256 and (file.sha256, file.size) == (known["sha256"], known["bytes"])
            assert (file.repo, file.revision) == (
                facts[section]["repo"],
                facts[section]["revision"],
            )


@pytest.mark.parametrize(
    ("kind", "message"), [("d1", "withdrawn"), ("lfm2-d1-omni", "lfm2-d1-omni")]
)
def test_other_decision_models_are_refused_by_name(tmp_path, kind, message):
    path = altered(MODEL, tmp_path / "other.gguf", {"lfm2.decision.type": kind})
    with pytest.raises(ModelError, match=rf"other\.gguf .*{message}"):
        D1.load(path)


def test_files_that_do_not_fit_are_refused_by_name(tmp_path):
    wide = altered(PROJECTOR, tmp_path / "wide.gguf", {"clip.vision.projection_dim": 2048})
    (cut := tmp_path / "cut.gguf").write_bytes(MODEL.read_bytes()[:-1000])
    for model, mmproj, message in [
        (MODEL, wide, "wide.gguf fits a model of width 2048"),
        (MODEL, MODEL, "not an LFM2-VL projector"),
        (PROJECTOR, None, "pass a projector with --mmproj"),
        (cut, None, "cut.gguf is cut off"),
        (ROOT / "README.md", None, "README.md is not a readable GGUF"),
        ("Q5", None, "neither a file nor one of: Q4_K_M, Q8_0, BF16, demo"),
    ]:
        with pytest.raises(ModelError, match=message):
            D1.load(model, mmproj=mmproj)


@pytest.mark.parametrize("option", [{"threads": 0}, {"rotations": "2"}, {"device": "tpu"}])
def test_bad_settings_are_refused(option):
    with pytest.raises(InvalidRequest, match=next(iter(option))):
        D1.load("demo", **option)


def test_the_demo_is_small():
    assert sum(path.stat().st_size for path in models.DEMO_FOLDER.rglob("*")) < 12e6


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("attention.head_count", 0),
        ("attention.head_count", 3),
        ("preproc_min_tiles", 11),
        ("preproc_max_tiles", 1),
        ("preproc_max_tiles", 1 << 24),
        ("preproc_tile_size", 513),
        ("block_count", 2),
        ("patch_size", 17),
        ("projector.scale_factor", 0),
    ],
)
def test_a_damaged_projector_is_refused_at_load(tmp_path, key, value):
    damaged = altered(PROJECTOR, tmp_path / "damaged.gguf", {f"clip.vision.{key}": value})
    with pytest.raises(ModelError, match=r"damaged\.gguf is damaged"):
        D1.load(MODEL, mmproj=damaged)


def test_neither_doctor_nor_a_text_question_downloads_a_projector(hub):
    assert "run `d1gguf pull`" in hub.run("doctor").stdout and hub.paths == []
    _, projector = map(Path, hub.run("pull").stdout.splitlines())
    projector.resolve().unlink()
    projector.unlink(missing_ok=True)
    hub.paths.clear()
    assert failed_checks(hub) == ["recorded d1-3B outputs"]
    assert hub.run(*ASK).returncode == 0 and hub.paths == []
    assert hub.run(*ASK, "--image", ROOT / "docs/examples/shape.png").returncode == 0
    assert projector.is_file()
