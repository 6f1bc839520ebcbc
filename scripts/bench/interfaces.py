"""Time requests that nothing was tuned to through the CLI, the API and the server, on the twin.

Run: python -m scripts.bench.interfaces
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from base64 import b64encode
from collections.abc import Callable
from io import BytesIO
from typing import Any

from PIL import Image

from d1gguf import D1
from d1gguf.diagnostics.workloads import Workloads

from ..servers import D1GGUF_SERVE, serving
from .twin import make_twin

Document = dict[str, Any]


def _documents(workloads: Workloads) -> dict[str, Document]:
    asked = workloads.questions(3)
    Image.effect_noise((1920, 1080), 64).save(picture := BytesIO(), "JPEG")
    options = {f"option_{n}": workloads.text(4, "") for n in range(77)}
    choice = {"type": "choice", "instructions": workloads.text(8, "?"), "criteria": options}
    return {
        "16,000-token state": {"state": workloads.text(16_000), "questions": asked},
        "1080p picture": {"images": [b64encode(picture.getvalue()).decode()], "questions": asked},
        "77-option choice": {"state": workloads.text(15), "questions": {"q": choice}},
    }


def _seconds(send: Callable[..., object], *arguments: object) -> str:
    started = time.perf_counter()
    send(*arguments)
    return f"{time.perf_counter() - started:.2f} s"


def main() -> None:
    model, projector = make_twin()
    flags = ["-m", str(model), "--mmproj", str(projector)]

    def ask(document: Document, *more: str) -> None:
        command = [sys.executable, "-m", "d1gguf", "ask", "-", *flags, *more]
        subprocess.run(
            command, input=json.dumps(document).encode(), check=True, capture_output=True
        )

    with D1.load(model, mmproj=projector) as engine, serving(D1GGUF_SERVE, *flags) as server:
        workloads = Workloads(lambda text: len(engine.tokenize(text)), random.randrange(10**6))
        [[warm_up]] = workloads.calls("image")
        engine.system_one(*warm_up)
        server.ask(*warm_up)
        senders: dict[str, Callable[[Document], object]] = {
            "CLI": ask,
            "API": engine.ask,
            "server": lambda body: server.client.post(
                "/v1/systemone", json=body
            ).raise_for_status(),
        }
        for name, document in _documents(workloads).items():
            print(
                name, {way: _seconds(send, document) for way, send in senders.items()}, flush=True
            )
    [[(state, _, _)]] = workloads.calls("long")
    with tempfile.TemporaryDirectory() as folder:
        for turn in ("first", "second", "third"):
            document = {"state": state, "questions": workloads.questions(3)}
            print(
                f"{turn} ask on long with --cache-dir:",
                _seconds(ask, document, "--cache-dir", folder),
            )


if __name__ == "__main__":
    main()
