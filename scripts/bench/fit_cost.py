"""What a fit adds to the twin's time for an answer.

Run: python -m scripts.bench.fit_cost
"""

import statistics
import time

import numpy as np

from d1gguf import D1
from d1gguf.api import Correction, Fit, FittedQuestion
from d1gguf.diagnostics.workloads import Workloads
from d1gguf.native.header import read_shape
from d1gguf.request.document import parse_request
from d1gguf.request.schema import Questions, wording_key

from .twin import make_twin

PAIRS = 30


def _random_fit(questions: Questions, width: int) -> Fit:
    fitted = {}
    for name, question in parse_request("", questions).questions.items():
        options = 2 if question.type == "noul" else len(question.criteria)
        weights = np.random.default_rng(0).random(options * width, np.float32)
        correction = Correction(1.0, [0.0] * options, weights)
        fitted[wording_key(question)] = FittedQuestion.of([name], correction, [])
    return Fit("twin", "", 1, fitted)


def main() -> None:
    twin, _ = make_twin()
    with D1.load(twin, cache_bytes=0) as plain:
        workloads = Workloads(lambda text: len(plain.tokenize(text)), 0)
        questions = workloads.questions(3)
        fit = _random_fit(questions, read_shape(twin).width)
        with D1.load(twin, cache_bytes=0, fit=fit) as fitted:
            ratios = []
            for pair in range(PAIRS):
                state, seconds = workloads.text(60), {}
                for model in (plain, fitted) if pair % 2 else (fitted, plain):
                    started = time.perf_counter()
                    model.system_one(state, questions)
                    seconds[model] = time.perf_counter() - started
                ratios.append(seconds[fitted] / seconds[plain] - 1)
    low, median, high = statistics.quantiles(ratios)
    print(f"a fit adds {median:.1%} (quartiles {low:.1%} and {high:.1%}, over {PAIRS} pairs)")


if __name__ == "__main__":
    main()
