import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# Before anything imports huggingface_hub: no test may download, or touch the user's own cache.
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ.pop("D1GGUF_MODEL", None)
os.environ.pop("D1GGUF_API_KEY", None)
os.environ.pop("D1GGUF_KERNEL", None)
os.environ.pop("D1GGUF_CACHE_DIR", None)
if not os.environ.get("D1GGUF_TEST_OFFICIAL"):
    _hub = tempfile.TemporaryDirectory()
    os.environ["HF_HOME"] = _hub.name
    os.environ.pop("HF_HUB_CACHE", None)

from d1gguf import D1, cli
from d1gguf.native import library
from d1gguf.plan import GpuPlanner
from scripts.servers import D1GGUF_SERVE, serving

from .helpers import KEY, ROOT, SHARED

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@dataclass
class Files:
    model: object
    mmproj: object

    @property
    def flags(self):
        return ["--model", str(self.model), "--mmproj", str(self.mmproj)]

    def load(self, **options):
        return D1.load(self.model, mmproj=self.mmproj, **options)


@pytest.fixture(scope="session")
def f32(tmp_path_factory):
    """The demo's checkpoint as float32 GGUF files, where answers must be exact."""
    folder = Path(os.environ.get("D1GGUF_TEST_F32") or tmp_path_factory.mktemp("f32"))
    if not any(folder.iterdir()):
        export = [sys.executable, "-m", "scripts.demo.export", folder]
        result = subprocess.run(export, cwd=ROOT, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
    return Files(folder / "demo-F32.gguf", folder / "mmproj-demo-F32.gguf")


@pytest.fixture(scope="session")
def exact(f32):
    with f32.load() as model:
        yield model


@pytest.fixture(scope="session")
def padded(f32):
    """Plans as it would on a GPU."""
    with f32.load() as model:
        model._executor.planner = GpuPlanner()
        yield model


@pytest.fixture(scope="session")
def plain(f32):
    """Packs with llama.cpp's own kernels, as on Arm."""
    with f32.load(kernel="llama.cpp") as model:
        yield model


@pytest.fixture(scope="session")
def alone(f32):
    """Answers each question by itself: no cache, no fork, every layer in every pass."""

    def answer(state, questions, images=None):
        replies = (model.system_one(state, {k: q}, images) for k, q in questions.items())
        return {"answers": {k: a for reply in replies for k, a in reply["answers"].items()}}

    with f32.load(cache_bytes=0) as model:
        model._executor.planner = GpuPlanner()
        yield answer


@pytest.fixture(scope="session")
def demo():
    with D1.load("demo") as model:
        yield model


@pytest.fixture
def pretend_gpu(monkeypatch):
    """The engine takes its GPU path, on a real one if there is one and else on the CPU."""
    found = library.gpus() or [library.Gpu("GPU0", "pretended", None)]
    monkeypatch.setattr(library, "gpus", lambda: found)


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("the reference data in ../shared/data is not part of the repository")
    return SHARED


@dataclass
class Run:
    code: int
    out: str
    err: str


@pytest.fixture
def run(monkeypatch, capfd, tmp_path):
    """Runs the command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["d1gguf", *map(str, arguments)])
        capfd.readouterr()
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return Run(stop.value.code, *capfd.readouterr())

    return call


@pytest.fixture(scope="module")
def server(f32):
    with serving(D1GGUF_SERVE, *f32.flags) as running:
        yield running


@pytest.fixture(scope="module")
def keyed_server(f32):
    with serving(D1GGUF_SERVE, *f32.flags, "--api-key", KEY) as running:
        yield running
