"""Opt-in: D1GGUF_TEST_OFFICIAL=Q4_K_M (or Q8_0, BF16), after `d1gguf pull` of that model."""

import hashlib
import json
import os

import numpy as np
import pytest

from d1gguf import D1
from d1gguf.request.document import parse_request
from d1gguf.request.reply import distribution

NAME = os.environ.get("D1GGUF_TEST_OFFICIAL")
# Others measured up to 0.175, 0.038 and 0.023 between these files and an unquantized run.
TOLERANCE = {"Q4_K_M": 0.2, "Q8_0": 0.05, "BF16": 0.03}


@pytest.mark.skipif(not NAME, reason="needs the official weights; set D1GGUF_TEST_OFFICIAL")
def test_text_cases_match_the_recorded_ids_and_probabilities(shared):
    cases = json.loads((shared / "recorded-outputs.json").read_text("utf-8"))["cases"]
    counts = {case["name"]: case.get("input_tokens_reference") for case in cases}
    compared = 0
    with D1.load(NAME) as model:
        for case in (case for case in cases if not case["images"]):
            job = model.prepare(parse_request(case["state"], case["questions"]))
            [reply] = model.evaluate([job])
            assert counts[case["name"]] in (None, job.size)
            for asked, branch in zip(job.asked, job.branches, strict=True):
                row = case["rows"][asked.name]
                ids = hashlib.sha256(np.array(job.trunk + branch, "<i4").tobytes()).hexdigest()
                if "ids_sha256" in row:
                    assert ids == row["ids_sha256"]
                    compared += 1
                assert [list(forms.values()) for forms in asked.body.forms] == row["groups"]
                recorded = next(p for run, p in row["probabilities"].items() if "torch" in run)
                found = list(distribution(reply["answers"][asked.name]).values())
                assert found == pytest.approx(recorded, abs=TOLERANCE[NAME])
    assert compared >= 7
