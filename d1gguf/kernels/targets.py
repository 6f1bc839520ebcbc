"""The instruction sets that the kernels are compiled for."""

from dataclasses import dataclass

_AVX2 = ("avx2", "fma", "f16c", "bmi2")


@dataclass(frozen=True)
class Target:
    name: str
    features: tuple[str, ...]
    """As LLVM names them."""
    lanes: int
    """32-bit values in a vector."""
    has_vnni: bool

    @property
    def feature_flags(self) -> str:
        return ",".join(f"+{feature}" for feature in self.features)


_AVX512 = ("avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512vnni")
TARGETS = {  # the fastest first
    target.name: target
    for target in (
        Target("avx512-vnni", (*_AVX2, *_AVX512), 16, True),
        Target("avx-vnni", (*_AVX2, "avxvnni"), 8, True),
        Target("avx2", _AVX2, 8, False),
    )
}
