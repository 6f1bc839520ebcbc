"""Time `d1gguf batch` on generated tickets, beside `system_one_batch` on the same rows. Linux only.

Run: python -m scripts.bench.batch_scale MODEL ROWS QUESTIONS [--no-api]     (QUESTIONS is 1 to 3)
"""

import csv
import json
import os
import random
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from d1gguf import D1
from d1gguf.request.document import state_text

from ..demo.data import message

EXAMPLE = Path(__file__).parents[2] / "docs" / "examples" / "request.json"


def main(model: str, rows: str, question_count: str, *flags: str) -> None:
    def tickets() -> Iterator[str | None]:
        rng = random.Random(2)
        return (state_text(message(rng).state) for _ in range(int(rows)))

    available = json.loads(EXAMPLE.read_text())["questions"]
    questions = dict(islice(available.items(), int(question_count)))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "questions.json").write_text(json.dumps(questions))
        with Path(folder, "in.csv").open("w", newline="") as file:
            csv.writer(file).writerows(chain([("id", "text")], enumerate(tickets())))
        command = [sys.executable, "-m", "d1gguf", "batch", file.name, "--state-column", "text"]
        command += ["-q", f"{folder}/questions.json", "-m", model, "-o", f"{folder}/out.csv"]
        started = time.perf_counter()
        _, status, usage = os.wait4(os.posix_spawn(command[0], command, os.environ), 0)
        seconds = time.perf_counter() - started
    if status:
        raise SystemExit("the command failed")
    peak = usage.ru_maxrss * 1024
    print(f"command line, from start to exit: {seconds:.1f} s, peak {peak / 1e6:.0f} MB")
    if "--no-api" not in flags:
        with D1.load(model) as engine:
            started = time.perf_counter()
            engine.system_one_batch([(ticket, questions) for ticket in tickets()])
            print(f"system_one_batch, after loading: {time.perf_counter() - started:.1f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
