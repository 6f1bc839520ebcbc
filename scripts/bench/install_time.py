"""Time to a first answer from a fresh clone with empty caches: plain pip, then the installer.

Run: python -m scripts.bench.install_time
"""

import os
import subprocess
import tempfile
import time
from pathlib import Path

ASK = ".venv/bin/d1gguf ask docs/examples/request.json --model demo"
INSTALLS = {
    "pip install .": "python3 -m venv .venv && .venv/bin/pip install --quiet .",
    "scripts/install.py": "python3 scripts/install.py",
}


def seconds_to_answer(install: str) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        clone = Path(scratch, "a clone")
        subprocess.run(["git", "clone", "--quiet", Path(__file__).parents[2], clone], check=True)
        empty = {"XDG_CACHE_HOME": f"{scratch}/cache", "PIP_CACHE_DIR": f"{scratch}/cache/pip"}
        started = time.perf_counter()
        command = ["bash", "-c", f"{install} && {ASK}"]
        subprocess.run(command, cwd=clone, env=os.environ | empty, check=True)
        return time.perf_counter() - started


if __name__ == "__main__":
    results = {name: seconds_to_answer(install) for name, install in INSTALLS.items()}
    for name, seconds in results.items():
        print(f"{name:<20}{seconds:6.0f} s")
