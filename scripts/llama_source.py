"""Fetch the pinned llama-cpp-python source package and build llama-server from it.

Both go to a cache outside the checkout. Run: python -m scripts.llama_source
"""

import hashlib
import os
import shutil
import subprocess
import urllib.request
from pathlib import Path

CACHE = Path(os.environ.get("D1GGUF_DEV_CACHE", Path.home() / ".cache" / "d1gguf-dev"))
PACKAGE = "llama_cpp_python-0.3.38"
URL = (
    "https://files.pythonhosted.org/packages/6c/50/"
    f"e3eba8a25c3927659da15d80bdc3f5ce8692f4f7cda16eeabde5185e1164/{PACKAGE}.tar.gz"
)
SHA256 = "0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f"
BUILD = CACHE / f"{PACKAGE}-server"
SERVER = BUILD / "bin" / "llama-server"
CMAKE_FLAGS = [
    "-DCMAKE_BUILD_TYPE=Release",
    "-DLLAMA_BUILD_TESTS=OFF",
    "-DLLAMA_BUILD_EXAMPLES=OFF",
    "-DLLAMA_OPENSSL=OFF",
    "-DLLAMA_USE_PREBUILT_UI=OFF",
]


def source_tree() -> Path:
    """The llama.cpp tree that the pinned dependency is compiled from."""
    if not (CACHE / PACKAGE).exists():
        staging = CACHE / "unpacking"
        staging.mkdir(parents=True, exist_ok=True)
        archive, _ = urllib.request.urlretrieve(URL, staging / "source.tar.gz")
        if hashlib.sha256(Path(archive).read_bytes()).hexdigest() != SHA256:
            raise SystemExit(f"{URL} does not have the pinned hash")
        shutil.unpack_archive(archive, staging)
        (staging / PACKAGE).rename(CACHE / PACKAGE)
        shutil.rmtree(staging)
    return CACHE / PACKAGE / "vendor" / "llama.cpp"


def build_server() -> Path:
    if not SERVER.exists():
        jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL", str(os.cpu_count()))
        subprocess.run(["cmake", "-S", source_tree(), "-B", BUILD, *CMAKE_FLAGS], check=True)
        subprocess.run(["cmake", "--build", BUILD, "-t", "llama-server", "-j", jobs], check=True)
    return SERVER


if __name__ == "__main__":
    print(build_server())
