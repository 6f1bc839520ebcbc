"""The model card's request, step by step against what others recorded for an official file."""

import json
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from ..display.notices import say_once
from ..files.record import key_of
from ..machine import hardware
from ..request.document import parse_request
from ..request.schema import Choice, Noul, Questions, Request, Score
from ..request.tokenizing import Job
from ..request.tokens import shared_length
from .executor import Outcome
from .readout import softmax
from .runtime import Runtime

RECORD = Path(__file__).with_name("card.json")
STATE = "I was charged twice this month, please refund one of them."
QUESTIONS: Questions = {
    "refund": Noul("Is the customer asking for a refund?"),
    "team": Choice(
        "Which team should handle this?",
        {
            "billing": "Charges, refunds, invoices",
            "technical": "App or site faults",
            "fraud": "Suspected unauthorised use",
        },
    ),
    "urgency": Score("How urgent is this?", ["Can wait", "Today", "Blocking the customer now"]),
}
# Four times the gap between two recorded runs: CUDA and Metal, or for BF16 llama.cpp and PyTorch.
TOLERANCES = {"d1-3B-Q4_K_M.gguf": 0.07, "d1-3B-Q8_0.gguf": 0.04, "d1-3B-BF16.gguf": 0.03}


class Answering(Protocol):
    def prepare(self, request: Request) -> Job: ...
    def submit(self, jobs: Sequence[Job]) -> Future[list[Outcome]]: ...


def check_once(model: Answering, file: str, runtime: Runtime) -> None:
    """Until it has passed on this device and build. A failure is said on every load."""
    build = key_of(file, runtime.device, runtime.kernel, runtime.llama_cpp_python)
    if (passed := hardware.cache_folder("checked") / build).exists():
        return
    agrees, detail = compare(model, file)
    if agrees:
        say_once(f"{file} answers here as others recorded it: {detail}.")
        with suppress(OSError):  # with nowhere to write, it is checked every time
            passed.parent.mkdir(parents=True, exist_ok=True)
            passed.touch()
    else:
        say_once(f"warning: {file} does not answer as recorded: {detail}. Run `d1gguf doctor`.")


def compare(model: Answering, file: str) -> tuple[bool, str]:
    """Whether it agrees, or else the first step that differs. No fit or rotation takes part."""
    recorded = json.loads(RECORD.read_bytes())["questions"]
    job = model.prepare(parse_request(STATE, QUESTIONS))
    [outcome] = model.submit([job]).result()
    gaps = {}
    for asked, branch, scores in zip(job.asked, job.branches, outcome.scores, strict=True):
        if asked.shift:
            continue
        row, ids = recorded[asked.name], job.trunk + branch
        if list(ids) != row["ids"]:
            at = shared_length(ids, row["ids"])
            found = (
                f"from position {at}, {list(ids[at : at + 4])} and not {row['ids'][at : at + 4]}"
            )
            return _failed("prompt's token ids", asked.name, found)
        if (options := [list(forms.values()) for forms in asked.body.forms]) != row["option_ids"]:
            return _failed("options' token ids", asked.name, f"{options}, not {row['option_ids']}")
        ours, theirs = softmax(scores), row["probabilities"][file]
        gaps[asked.name] = max(abs(a - b) for a, b in zip(ours, theirs, strict=True))
        if gaps[asked.name] > TOLERANCES[file]:
            found = f"{_rounded(ours)}, not {_rounded(theirs)}, though the token ids are the same"
            return _failed("probabilities", asked.name, found)
    detail = f"the same token ids, and probabilities within {max(gaps.values()):.2g}"
    return True, f"{detail} (limit {TOLERANCES[file]})"


def _failed(step: str, question: str, found: str) -> tuple[bool, str]:
    return False, f"the {step} differ for {question!r}: {found}"


def _rounded(probabilities: list[float]) -> list[float]:
    return [round(probability, 3) for probability in probabilities]
