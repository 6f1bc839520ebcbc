"""Race d1gguf against llama-server on the twin. Linux only; run it on an idle machine.

python -m scripts.bench.race docs/race.json
python -m scripts.bench.race_report docs/race.json
"""

import argparse
import json
import os
import random
import re
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from d1gguf import D1
from d1gguf.diagnostics.workloads import SHAPES, Call, Workloads
from d1gguf.request.document import parse_request

from ..llama_source import build_server
from ..servers import D1GGUF_SERVE, Server, serving
from .twin import make_twin

TUNED = "--no-repack -np 64 -kvu -c 32768 --cache-ram 1024"
QUICK_WORKLOADS = ("one", "three")  # too brief to judge from one run, so they get several
QUICK_RUNS = 6
PYTORCH, API = "PyTorch BF16", "d1gguf API"


@dataclass(frozen=True)
class Contender:
    send: Callable[[Call], object]
    pid: int | None = None


def _post(server: Server, call: Call) -> None:
    with ThreadPoolExecutor(len(call)) as clients:
        list(clients.map(lambda request: server.ask(*request), call))


@contextmanager
def _servers(commands: dict[str, list[str]], *model: object) -> Iterator[dict[str, Contender]]:
    with ExitStack() as stack:
        started = {n: stack.enter_context(serving(c, *model)) for n, c in commands.items()}
        yield {name: Contender(partial(_post, s), s.process.pid) for name, s in started.items()}


def _timed(contender: Contender, calls: list[Call]) -> dict[str, float | None]:
    process = Path(f"/proc/{contender.pid}")
    if contender.pid:
        (process / "clear_refs").write_text("5")  # resets the peak
    time.sleep(0.3)  # the previous contender's threads spin for a moment
    started = time.perf_counter()
    for call in calls:
        contender.send(call)
    seconds = time.perf_counter() - started
    if not contender.pid:
        return {"seconds": seconds, "peak_bytes": None}
    [kibibytes] = re.findall(r"VmHWM:\s*(\d+)", (process / "status").read_text())
    return {"seconds": seconds, "peak_bytes": int(kibibytes) * 1024}


def _race(
    name: str, contenders: dict[str, Contender], workloads: Workloads, rounds: int
) -> dict[str, list[Any]]:
    runs: dict[str, list[Any]] = {label: [] for label in contenders}
    for _ in range(rounds * (QUICK_RUNS if name in QUICK_WORKLOADS else 1)):
        calls = workloads.calls(name)
        for label in random.sample(list(contenders), len(contenders)):
            if label != PYTORCH or not runs[label]:  # it is too slow to repeat
                runs[label].append(_timed(contenders[label], calls))
                print(name, label, runs[label][-1], file=sys.stderr)
    return runs


def _pytorch(engine: D1, workloads: Workloads) -> Contender:
    from .torch_twin import TorchTwin

    twin = TorchTwin()
    contender = Contender(
        lambda call: [twin.answer(engine.prepare(parse_request(*r))) for r in call]
    )
    contender.send(workloads.calls("one")[0])  # warm up
    return contender


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--workloads", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--without", nargs="*", default=[], choices=["default", API, PYTORCH])
    parser.add_argument("--tuned", default=TUNED, help="llama-server's best flags")
    parser.add_argument("--kernel", default="auto", help="d1gguf's")
    parser.add_argument("--server", type=Path, help="another build of llama-server")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    options = parser.parse_args()
    rival = [str(options.server or build_server())]
    model, projector = make_twin()
    random.seed(options.seed)
    commands = {
        "default": rival,
        "tuned": [*rival, *options.tuned.split()],
        "d1gguf serve": [*D1GGUF_SERVE, "--kernel", options.kernel],
    }
    commands = {name: line for name, line in commands.items() if name not in options.without}
    [processor, *_] = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [""]
    results: dict[str, Any] = {"seed": options.seed, "tuned": options.tuned, "workloads": {}}
    with D1.load(model, mmproj=projector, kernel=options.kernel) as engine:
        results["machine"] = f"{processor}, {os.cpu_count()} cores; {engine.runtime}"
        workloads = Workloads(lambda text: len(engine.tokenize(text)), options.seed)
        # llama-server loads a projector whether or not it is used, so text races go without.
        for pictures in (False, True):
            if not (names := [n for n in options.workloads if (n == "image") == pictures]):
                continue
            flags = ["-m", model, *(["--mmproj", projector] if pictures else [])]
            with _servers(commands, *flags) as contenders:
                if API not in options.without:
                    contenders[API] = Contender(engine.system_one_batch)
                for [call] in (workloads.calls(n) for n in ("one", "image" if pictures else "one")):
                    for contender in contenders.values():
                        contender.send(call)  # warm up
                for name in names:
                    extra = (
                        {} if PYTORCH in options.without else {PYTORCH: _pytorch(engine, workloads)}
                    )
                    runs = _race(name, contenders | extra, workloads, options.rounds)
                    results["workloads"][name] = runs
                    options.output.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
