"""Records this processor's answers beside the float32 demo, for an emulated device to match."""

import json
import sys
from pathlib import Path

from d1gguf import D1

from .helpers import QUESTIONS, REFUND, noise, text

STATES = REFUND, text(600), "The card is late and the app charged me."
CASES = [*((state, QUESTIONS) for state in STATES), ("ok", QUESTIONS, [noise((200, 120))])]


def answers(folder):
    with D1.load(folder / "demo-F32.gguf", mmproj=folder / "mmproj-demo-F32.gguf") as model:
        exact = model.system_one_batch(CASES)
    with D1.load("demo") as model:
        return {"float32": exact, "Q4_K_M": model.system_one_batch(CASES)}


if __name__ == "__main__":
    Path(sys.argv[1], "answers.json").write_text(json.dumps(answers(Path(sys.argv[1]))))
