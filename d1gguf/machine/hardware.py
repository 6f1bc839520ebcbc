"""The cores, memory and cache folder that this process may really use."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

from ..errors import MemoryShort, RequestTooLarge

ROOT = Path("/")


def usable_cores(root: Path = ROOT) -> int:
    """Physical cores, within the affinity mask and any cgroup quota."""
    limits = [psutil.cpu_count(logical=False) or os.cpu_count() or 1]
    if hasattr(os, "sched_getaffinity"):
        limits.append(len(os.sched_getaffinity(0)))
    for group in _control_groups(root, "cpu"):
        quota = _words(group / "cpu.max") or [
            *_words(group / "cpu.cfs_quota_us"),
            *_words(group / "cpu.cfs_period_us"),
        ]
        if quota and quota[0].isdigit():
            # Rounded down: a throttled thread stalls all the others at every barrier.
            limits.append(max(1, math.floor(int(quota[0]) / int(quota[1]))))
    return min(limits)


def cache_folder(name: str) -> Path:
    """For what is learnt about this machine, and can be learnt again."""
    from platformdirs import user_cache_path

    return user_cache_path("d1gguf", appauthor=False) / name


def has_avx2() -> bool:
    """NumPy asks the processor itself, on every system."""
    import numpy as np

    extensions = np.show_config(mode="dicts")["SIMD Extensions"]
    return not {"AVX2", "X86_V3"}.isdisjoint(extensions["baseline"] + extensions.get("found", []))


def available_memory(root: Path = ROOT) -> int:
    """Bytes that can be allocated, counting the file cache as free."""
    return max(0, min(limit - used for limit, used in _memory_limits(root)))


def require_memory(needed: int, purpose: str, free: int | None = None) -> None:
    """Refuse before allocating: for now if waiting could help, and for good if not."""
    free = available_memory() if free is None else free
    if needed > free:
        passing = needed < min(limit for limit, _ in _memory_limits(ROOT))
        raise (MemoryShort if passing else RequestTooLarge)(
            f"{purpose} needs {needed / 1e6:,.0f} MB of memory and {free / 1e6:,.0f} MB is free"
        )


def _memory_limits(root: Path) -> Iterator[tuple[int, int]]:
    """Each limit on this process's memory, and how much of it is taken."""
    system = psutil.virtual_memory()
    yield system.total, system.total - system.available
    for group in _control_groups(root, "memory"):
        limit = _words(group / "memory.max") or _words(group / "memory.limit_in_bytes")
        if limit and limit[0].isdigit():
            words = _words(group / "memory.stat")
            usage = dict(zip(words[::2], words[1::2], strict=True))
            yield int(limit[0]), int(usage.get("anon", usage.get("total_rss", 0)))
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        if (addresses := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            yield addresses, process.memory_info().vms


def _control_groups(root: Path, controller: str) -> Iterator[Path]:
    """This process's cgroup folder and those above it, in either cgroup version."""
    for line in _read_system_file(root / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(name.lstrip("/"))
            for folder in (group, *group.parents):
                yield root / "sys/fs/cgroup" / controllers / folder


def _read_system_file(path: Path) -> str:
    """The file's text, or nothing on a system that does not have it."""
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def _words(path: Path) -> list[str]:
    return _read_system_file(path).split()
