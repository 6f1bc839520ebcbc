"""Times a loaded model on the benchmark's workloads."""

import time
from typing import Any

import numpy as np
import psutil

from ..api import D1
from .workloads import Workloads


def time_workload(model: D1, name: str, repeats: int, seconds: float) -> dict[str, Any]:
    """Run it `repeats` times, or fewer once `seconds` have passed, but at least once."""
    tokenize = model.tokenize
    workloads = Workloads(lambda text: len(tokenize(text)), seed=time.time_ns())
    model.system_one_batch(workloads.calls("image" if name == "image" else "one")[0])  # warm up
    latencies: list[float] = []
    decisions = resident = 0
    while repeats and (not latencies or sum(latencies) < seconds):
        repeats -= 1
        for call in workloads.calls(name):
            started = time.perf_counter()
            replies = model.system_one_batch(call)
            latencies.append(time.perf_counter() - started)
            decisions += sum(len(reply["answers"]) for reply in replies)
            resident = max(resident, psutil.Process().memory_info().rss)
    p50, p95, p99 = np.percentile(latencies, [50, 95, 99]) * 1000
    return {
        "workload": name,
        "calls": len(latencies),
        "p50_ms": p50,
        "p95_ms": p95,
        "p99_ms": p99,
        "decisions_per_second": decisions / sum(latencies),
        "resident_bytes": resident,
    }
