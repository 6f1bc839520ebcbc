"""Compiles `source/` into an object file that needs neither Python nor Numba.

Run: python -m d1gguf.kernels.compiler TARGET OUTPUT [TRIPLE]
"""

import os
import sys
from pathlib import Path
from typing import Any

from llvmlite import binding as llvm

from .loader import target_machine
from .targets import TARGETS, Target

_UNROLL_INSTRUCTIONS = 1200  # more than a tile's loops, and less than a whole block's


def _kernels(target: Target) -> dict[str, Any]:
    # Numba reads its settings on import. It only translates; the module is optimised once, below.
    os.environ.update(D1GGUF_COMPILING_FOR=target.name, NUMBA_OPT="0", NUMBA_DISABLE_JIT="0")
    os.environ.update(NUMBA_CPU_NAME="x86-64", NUMBA_CPU_FEATURES=target.feature_flags)
    from .source.attention import attention_kernel
    from .source.product import product_kernel
    from .source.small import convolution_kernel, norm_kernel
    from .source.unpack import WEIGHT_TYPES

    products = {f"product_{kind}": product_kernel(t) for kind, t in WEIGHT_TYPES.items()}
    return products | {
        "attention": attention_kernel,
        "norm": norm_kernel,
        "convolution": convolution_kernel,
    }


def _entry_point(kernel: Any) -> Any:
    """With the signature of a ggml custom operation: (node, thread, threads, job)."""
    from numba import cfunc, int64

    @cfunc("void(int64, int32, int32, int64)")
    def entry(_: int, thread: int, threads: int, job: int) -> None:
        kernel(job, int64(thread), int64(threads))

    return entry


def compile_object(target: Target, triple: str | None = None) -> bytes:
    entries = {name: _entry_point(kernel) for name, kernel in _kernels(target).items()}
    module = llvm.parse_assembly("")
    for entry in entries.values():
        module.link_in(llvm.parse_assembly(entry.inspect_llvm()))
    exported = {entry.native_name: name for name, entry in entries.items()}
    for symbol in [*module.functions, *module.global_variables]:
        if symbol.name in exported:
            symbol.name = f"d1gguf_{exported[symbol.name]}"
        elif not symbol.is_declaration:
            symbol.linkage = "internal"
    machine = target_machine(target, triple)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    llvm.set_option("", f"-unroll-threshold={_UNROLL_INSTRUCTIONS}")
    tuning = llvm.create_pipeline_tuning_options(speed_level=3)
    tuning.loop_vectorization = tuning.slp_vectorization = False
    for _ in range(2):  # the second round sees that nothing raises, and drops Numba's handlers
        passes = llvm.create_pass_builder(machine, tuning)
        passes.getModulePassManager().run(module, passes)
    if needed := [f.name for f in module.functions if f.is_declaration and "llvm." not in f.name]:
        raise SystemExit(f"the kernels must call nothing outside themselves, and call {needed}")
    return bytes(machine.emit_object(module))


if __name__ == "__main__":
    name, output, *other_system = sys.argv[1:]
    Path(output).write_bytes(compile_object(TARGETS[name], *other_system))
