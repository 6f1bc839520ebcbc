import base64
import io
import json
import os
import random
import sys
import time
from pathlib import Path
from unittest.mock import patch

import gguf
import numpy as np
from PIL import Image

from d1gguf.request.reply import distribution
from scripts.bench.twin import write_like

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared" / "data"
CHECKPOINT = ROOT / "d1gguf" / "models" / "demo" / "checkpoint"
COMMAND = [sys.executable, "-m", "d1gguf"]
KEY = "test-key"
EMULATED = os.environ.get("D1GGUF_EMULATED")

REFUND = "I was charged twice this month, please refund one of them."
Q = {"type": "noul", "instructions": "Is the parcel late?"}
TEAMS = {
    "billing": "Charges, refunds, invoices",
    "technical": "App or site faults",
    "fraud": "Suspected unauthorised use",
}
QUESTIONS = {
    "refund": {"type": "noul", "instructions": "Is the customer asking for a refund?"},
    "team": {"type": "choice", "instructions": "Which team should handle this?", "criteria": TEAMS},
    "urgency": {
        "type": "score",
        "instructions": "How urgent is this?",
        "criteria": ["Can wait", "Today", "Blocking the customer now"],
    },
}
WORDS = [
    "parcel",
    "late",
    "charged",
    "refund",
    "app",
    "crashes",
    "urgent",
    "card",
    "the",
    "zq",
    "é",
]


def text(words, seed=0):
    return " ".join(random.Random(seed).choices(WORDS, k=words)) + "."


def noise(size, seed=0):
    coarse = Image.frombytes("RGB", (8, 6), random.Random(seed).randbytes(144))
    return coarse.resize(size)


def encoded(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def as_base64(data):
    return base64.b64encode(data).decode()


def probabilities(reply):
    answers = sorted(reply["answers"].items())
    return np.array([p for _, answer in answers for p in distribution(answer).values()])


def assert_same(first, second, tolerance=1e-4):
    """Compares logarithms too, or two answers that are both nearly certain would always pass."""
    assert first["answers"].keys() == second["answers"].keys()
    a, b = probabilities(first), probabilities(second)
    np.testing.assert_allclose(a, b, rtol=0, atol=tolerance)
    np.testing.assert_allclose(np.log(a + 1e-7), np.log(b + 1e-7), rtol=0, atol=50 * tolerance)


def altered(source, target, metadata=None, change=lambda name, data: data):
    """A copy of a GGUF file with other metadata or weights."""
    reader = gguf.GGUFReader(source)
    tensors = {t.name: (change(t.name, np.array(t.data)), t.tensor_type) for t in reader.tensors}
    write_like(reader, target, metadata or {}, tensors)
    return target


def write_lines(path, values):
    path.write_text("".join(json.dumps(value) + "\n" for value in values), "utf-8")
    return path


def read_lines(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


def wait_for(condition):
    """The deadline only keeps a broken test from hanging."""
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)


def spy(owner, name):
    return patch.object(owner, name, autospec=True, side_effect=getattr(owner, name))


def system(root, files):
    """Lays out system files in a folder. All can be run, since some stand for programs."""
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content)
        (root / name).chmod(0o755)
    return root
