"""Feed the twin new texts and pictures, then the longest path, and print resident memory.

Run it under a memory cap, for instance:
systemd-run --user --scope -p MemoryMax=4G -p MemorySwapMax=0 python -m scripts.bench.endurance 10
"""

import sys
import time

import psutil

from d1gguf import D1
from d1gguf.diagnostics.workloads import Workloads
from d1gguf.request.document import parse_request
from d1gguf.request.schema import MAX_PATH_TOKENS

from .twin import make_twin


def main(rounds: int) -> None:
    weights, projector = make_twin()
    with D1.load(weights, mmproj=projector) as model:
        print(model.runtime, f"with a cache of {model.runtime.cache_bytes / 1e6:.0f} MB")
        workloads = Workloads(lambda text: len(model.tokenize(text)), seed=0)
        calls = [workloads.calls(name)[0] for name in ("image", "three") * rounds]
        _, asked, _ = workloads.calls("one")[0][0]
        spare = MAX_PATH_TOKENS - model.prepare(parse_request("the", asked)).size
        calls += [[("the" + " the" * spare, asked, [])], *calls[:2], *workloads.calls("image")]
        for call in calls:
            started = time.perf_counter()
            [reply] = model.system_one_batch(call)
            print(
                f"{reply['usage']['input_tokens']:>6} tokens",
                f"{time.perf_counter() - started:7.1f} s",
                f"resident {psutil.Process().memory_info().rss / 1e9:.2f} GB",
                f"cache {model.cache_used / 1e6:.0f} MB",
                flush=True,
            )


if __name__ == "__main__":
    main(int(sys.argv[1]))
