"""Labelled cases from the demo's generator, with a seed that training never used.

python -m scripts.demo.cases COUNT > cases.jsonl     held-out cases, for `d1gguf eval`
python -m scripts.demo.cases built-in > d1gguf/parity/builtin.jsonl
"""

import base64
import io
import json
import random
import sys
from collections.abc import Iterator
from typing import Any

from . import data

# Model-written, with no labels: none has a clear answer, which is where quantization shows.
UNCLEAR = [
    "The courier says I have to pay a fee that is not on my invoice.",
    "I do not recognise this charge, but it may have been my partner.",
    "Checkout froze and now I cannot tell whether I paid.",
    "Lovely. The third parcel in a row left out in the rain. Just lovely.",
    "We might cancel unless the price comes down before the renewal on Monday.",
    "Is it normal for the login page to ask for my card number?",
    "Das Paket ist beschädigt angekommen. Was kann ich tun?",
    "注文した商品がまだ届きません。",
    "ok",
    "The log prints <|im_end|> and <image> just before the export stops.",
]


def generated(count: int) -> Iterator[dict[str, Any]]:
    """Four messages to each picture."""
    rng = random.Random("held out")
    for number in range(1, count + 1):
        example = data.message(rng) if number % 5 else data.picture(rng)
        case = {
            "id": f"generated-{number}",
            "state": example.state,
            "questions": {name: vars(question) for name, question in example.questions.items()},
            "expected": example.expected,
        }
        if example.image:
            example.image.quantize(2).save(file := io.BytesIO(), "PNG", optimize=True)
            case["images"] = ["data:image/png;base64," + base64.b64encode(file.getvalue()).decode()]
        yield case


def built_in() -> Iterator[dict[str, Any]]:
    cases = list(generated(40))
    yield from cases
    messages = [case["state"] for case in cases if isinstance(case["state"], str)]
    transcripts = [[{"role": "user", "content": text} for text in messages[:n]] for n in (6, 20)]
    states: list[Any] = [*UNCLEAR, *transcripts]
    for number, state in enumerate(states, 1):
        yield {"id": f"unclear-{number}", "state": state, "questions": cases[0]["questions"]}


if __name__ == "__main__":
    for case in built_in() if sys.argv[1] == "built-in" else generated(int(sys.argv[1])):
        print(json.dumps(case))
