"""Time each step from a labelled workbook to a decided one, on the demo. Linux only.

Run: python -m scripts.bench.sheet_steps ROWS
"""

import os
import random
import sys
import tempfile
import time
from pathlib import Path

import xlsxwriter

from ..demo.data import message

QUESTIONS = """
refund: {type: noul, instructions: "Is the customer asking for a refund?"}
hurry: {type: noul, instructions: "Should we drop everything?"}
"""
STEPS = (
    "eval tickets.xlsx --target-precision 0.95 --record answers.jsonl --wrong wrong.xlsx -o report",
    "calibrate tickets.xlsx --record answers.jsonl -o calibration.json",
    "fit tickets.xlsx --record answers.jsonl -o fit.json",
    "batch tickets.xlsx --fit fit.json --min-probability 0.9 -o decided.xlsx",
    "batch more.xlsx --fit fit.json --min-probability 0.9 -o decided.xlsx --update",
)


def _write(name: str, rows: int) -> None:
    rng = random.Random(2)
    with xlsxwriter.Workbook(name, {"constant_memory": True}) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["text", "refund", "hurry"])
        for row in range(1, rows + 1):
            while not isinstance((ticket := message(rng)).state, str):
                pass
            labels = ticket.expected["refund"], ticket.expected["urgency"] == "2"
            sheet.write_row(row, 0, [f"{row}: {ticket.state}", *labels])


def main(rows: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        Path("questions.yaml").write_text(QUESTIONS)
        _write("tickets.xlsx", rows)
        _write("more.xlsx", rows + rows // 100)
        quiet = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_WRONLY, 0) for stream in (1, 2)]
        for step in STEPS:
            shared = "-q questions.yaml --state-column text -m demo"
            command = [sys.executable, "-m", "d1gguf", *step.split(), *shared.split()]
            started = time.perf_counter()
            _, status, usage = os.wait4(
                os.posix_spawn(command[0], command, os.environ, file_actions=quiet), 0
            )
            if status:
                raise SystemExit(f"{step} failed")
            print(
                f"{time.perf_counter() - started:6.1f} s {usage.ru_maxrss / 977:5.0f} MB  {step}",
                flush=True,
            )


if __name__ == "__main__":
    main(int(sys.argv[1]))
