"""Finds or makes the kernels' object file, and loads it into this process."""

import hashlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from llvmlite import binding as llvm

from ..display.notices import say_once
from ..errors import ModelError
from .targets import TARGETS, Target

PACKAGE = Path(__file__).parent
INSTALLED = PACKAGE / "compiled"  # filled when the package is built
_CHECKSUM_BYTES = 32


def runnable_targets() -> list[Target]:
    """The fastest first."""
    offered = llvm.get_host_cpu_features()
    return [t for t in TARGETS.values() if all(map(offered.get, t.features))]


def target_machine(target: Target, triple: str | None = None) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.initialize_native_asmparser()
    system = llvm.Target.from_triple(triple or llvm.get_process_triple())
    # With any smaller code model, LLVM aborts if constants land over 2 GB from their code.
    return system.create_target_machine(
        "x86-64", target.feature_flags, 3, "static", "large", jit=True
    )


def object_name(target: Target) -> str:
    """It changes with anything that the machine code depends on."""
    digest = hashlib.sha256(llvm.get_process_triple().encode())
    for path in sorted(PACKAGE.rglob("*.py")):
        digest.update(path.read_bytes())
    return f"{target.name}-{digest.hexdigest()[:16]}.bin"


def read_object(path: Path) -> bytes | None:
    """None if it is missing or damaged, since LLVM would abort on that."""
    with suppress(OSError):
        data = path.read_bytes()
        if hashlib.sha256(code := data[_CHECKSUM_BYTES:]).digest() == data[:_CHECKSUM_BYTES]:
            return code
    return None


@cache
def load_kernels(target: Target) -> "Kernels":
    return Kernels(target, object_code(target))


def object_code(target: Target) -> bytes:
    if code := read_object(INSTALLED / (name := object_name(target))):
        return code
    from ..machine.hardware import cache_folder  # it needs packages that a build does not have

    folder = cache_folder("kernels")
    return read_object(folder / name) or build_object(target, folder)


def build_object(target: Target, folder: Path) -> bytes:
    """Compile in another process, which takes Numba's memory with it, and keep it if possible."""
    say_once(f"Compiling the {target.name} kernels; this takes about 20 seconds, once.")
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "kernels.o")
        command = [sys.executable, "-m", f"{__package__}.compiler", target.name, str(output)]
        done = subprocess.run(command, cwd=PACKAGE.parents[1], capture_output=True, text=True)
        if done.returncode:
            cause = done.stderr.strip().rpartition("\n")[2]
            raise ModelError(f"the kernels did not compile ({cause}); pass --kernel llama.cpp")
        code = output.read_bytes()
    with suppress(OSError):  # with nowhere to write, it is compiled every time
        folder.mkdir(0o700, parents=True, exist_ok=True)
        draft = folder / f".{os.getpid()}"
        draft.write_bytes(hashlib.sha256(code).digest() + code)
        draft.replace(folder / object_name(target))
    return code


class Kernels:
    """The addresses of C functions `(node, int thread, int threads, job)`."""

    def __init__(self, target: Target, code: bytes) -> None:
        self.target = target
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine(target))
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()
        self.address: Callable[[str], int] = cache(
            lambda name: self._engine.get_function_address(f"d1gguf_{name}")
        )
