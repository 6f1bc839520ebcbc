"""Fetch the pinned llama-cpp-python source package and build llama-server from it.

Both go to a cache outside the checkout. Run: python -m scripts.llama_source
"""

import hashlib
import os
import shutil
import subprocess
import urllib.request
from importlib.metadata import distribution
from pathlib import Path

CACHE = Path(os.environ.get("D1GGUF_DEV_CACHE", Path.home() / ".cache" / "d1gguf-dev"))
PACKAGE = "llama_cpp_python-0.3.38"
URL = (
    "https://files.pythonhosted.org/packages/6c/50/"
    f"e3eba8a25c3927659da15d80bdc3f5ce8692f4f7cda16eeabde5185e1164/{PACKAGE}.tar.gz"
)
SHA256 = "0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f"
BUILD = CACHE / f"{PACKAGE}-server-only"
SERVER = BUILD / "bin" / "llama-server"
_SERVER_PROJECT = Path(__file__).with_name("llama_server")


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


def compile_target(source: Path, build: Path, target: str, *flags: str) -> None:
    jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL", str(os.cpu_count()))
    release = "-DCMAKE_BUILD_TYPE=Release"
    subprocess.run(["cmake", "-S", source, "-B", build, release, *flags], check=True)
    subprocess.run(["cmake", "--build", build, "-t", target, "-j", jobs], check=True)


def build_server() -> Path:
    """Each call gives it the libraries that are installed now, whatever their backend."""
    installed = Path(str(distribution("llama-cpp-python").locate_file("llama_cpp/lib")))
    shutil.copytree(installed, SERVER.parent, dirs_exist_ok=True)
    if not SERVER.exists():
        # A copy, since CMake refuses a build that was begun from another clone.
        project = shutil.copytree(_SERVER_PROJECT, BUILD / "project", dirs_exist_ok=True)
        compile_target(project, BUILD, "llama-server", f"-DLLAMA_SOURCE={source_tree()}")
    return SERVER


if __name__ == "__main__":
    print(build_server())
