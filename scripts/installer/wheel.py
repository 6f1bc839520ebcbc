"""llama-cpp-python's wheel for one backend, kept where no other build can be taken for it."""

import hashlib
import os
import platform
import re
from pathlib import Path

from d1gguf.machine.platforms import LLAMA_PIN, Platform, output_of

from . import tools

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "d1gguf", "wheels")
_LEAN = Path(__file__).with_name("lean.cmake")
_COMPILER_VARIABLES = ("CC", "CXX", "CFLAGS", "CXXFLAGS", "LDFLAGS", "CUDAFLAGS", "VULKAN_SDK")


def environment(machine: Platform, backend: str) -> dict[str, str]:
    """What the build gets on top of the user's own variables, which come last where both count."""
    settings = machine.build_environment(backend)
    if backend == "cuda" and machine.is_jetson:  # each compiler can take gigabytes
        settings["CMAKE_BUILD_PARALLEL_LEVEL"] = "3"
    flags = f"{settings.get('CMAKE_ARGS', '')} {os.environ.get('CMAKE_ARGS', '')}".strip()
    return {
        **{name: os.environ.get(name, value) for name, value in settings.items()},
        "CMAKE_ARGS": flags,
        # Not among the flags, which are split at any space in a path.
        "SKBUILD_CMAKE_DEFINE": f"CMAKE_PROJECT_llama.cpp_INCLUDE={_LEAN.as_posix()}",
    }


def folder(backend: str, settings: dict[str, str]) -> Path:
    """Named for all that the build depends on: it is tuned to this very processor."""
    cpuinfo = Path("/proc/cpuinfo")
    features = cpuinfo.exists() and re.search(r"(?m)^(flags|Features).*", cpuinfo.read_text())
    facts = [
        LLAMA_PIN,
        _LEAN.read_text(),
        settings["CMAKE_ARGS"],
        [os.environ.get(name) for name in _COMPILER_VARIABLES],
        tools.compiler(),
        output_of(settings["CUDACXX"], "--version") if "CUDACXX" in settings else None,
        [platform.machine(), platform.libc_ver(), features[0] if features else platform.node()],
    ]
    return CACHE / f"{backend}-{hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]}"
