"""How far a model's answers move between a batch and the same questions asked one by one.

Run: python -m scripts.bench.batch_shape MODEL CASES.jsonl [PROJECTOR]
"""

import sys
from pathlib import Path

import numpy as np

from d1gguf import D1
from d1gguf.parity.cases import read_cases
from d1gguf.parity.metrics import Prediction, drift
from d1gguf.request.reply import distribution


def main(name: str, path: str, projector: str | None = None) -> None:
    requests = [case.request for case in read_cases(Path(path))]
    pairs = []
    with D1.load(name, mmproj=projector, cache_bytes=0) as model:
        replies = model.system_one_batch((r.state, r.questions, r.images) for r in requests)
        for case, (request, together) in enumerate(zip(requests, replies, strict=True)):
            for key, question in request.questions.items():
                alone = model.system_one(request.state, {key: question}, request.images)
                probabilities = (
                    list(distribution(r["answers"][key]).values()) for r in (alone, together)
                )
                first, second = (
                    Prediction(case, key, question.type, np.array(p)) for p in probabilities
                )
                pairs.append((first, second))
    print(drift(pairs))


if __name__ == "__main__":
    main(*sys.argv[1:])
