"""A verdict is tried on simulated files, whose true drift and agreement are known."""

import numpy as np
import pytest
from scipy import stats

from d1gguf.files.rows import Row
from d1gguf.parity import metrics
from d1gguf.parity.analysis import Comparison
from d1gguf.parity.bounds import Rates, fewest_cases
from d1gguf.parity.cases import Case
from d1gguf.parity.results import Result
from d1gguf.parity.verdict import Limits, assess
from d1gguf.request.document import parse_request

from .helpers import Q

DEFAULTS = Limits().with_defaults()


def compared(changed, states=None):
    """`changed` says which of each case's questions the file answers otherwise."""
    names = [f"q{n}" for n in range(changed.shape[1])]
    asked = parse_request("", dict.fromkeys(names, Q)).questions
    states = states or [str(n) for n in range(len(changed))]
    cases = [Case(s, "", Row(s, {}, parse_request(s, asked)), {}, []) for s in states]

    def results(flips):
        shares = ([[0.49, 0.51] if flip else [0.51, 0.49] for flip in row] for row in flips)
        return [
            Result(dict(zip(names, row, strict=True)), {n: n for n in names}, 0) for row in shares
        ]

    return Comparison(cases, results(np.zeros_like(changed)), results(changed))


@pytest.mark.parametrize(("bad", "cases"), [(0, 300), (3, 1000), (20, 100)])
def test_on_zeros_and_ones_the_bounds_are_clopper_and_pearsons(bad, cases):
    rates = Rates([1] * bad + [0] * (cases - bad))
    expected = stats.binomtest(bad, cases).proportion_ci(0.9)
    assert (rates.lower(), rates.upper()) == pytest.approx(expected, rel=0.02)


SPREADS = {
    "flips": lambda rng, size, mean: rng.random(size) < mean,
    "one of five questions": lambda rng, size, mean: rng.binomial(5, mean, size) / 5,
    "skewed": lambda rng, size, mean: rng.beta(0.1, 0.1 / mean - 0.1, size),
    "a rare disaster": lambda rng, size, mean: np.where(rng.random(size) < mean / 2, 1, mean / 2),
}


@pytest.mark.parametrize("spread", SPREADS)
@pytest.mark.parametrize("cases", [30, 400, 2000])
def test_a_file_just_outside_is_rarely_passed_and_a_good_one_nearly_always(spread, cases):
    def passed(mean):
        samples = SPREADS[spread](np.random.default_rng(0), (600, cases), mean)
        return np.mean([Rates(sample).upper() <= 0.01 for sample in samples])

    assert passed(0.0105) <= 0.05
    assert cases < 2000 or passed(0.002) >= 0.99


def test_too_few_cases_or_copies_of_one_show_nothing():
    none_changed = np.zeros((400, 1), bool)
    assert assess(compared(none_changed), DEFAULTS).status == "within"
    for comparison, cases in [
        (compared(none_changed[:30]), 30),
        (compared(none_changed, ["a"] * 400), 1),
    ]:
        finding = assess(comparison, DEFAULTS)
        assert (finding.status, finding.more_cases) == ("not shown", fewest_cases(0.01) - cases)
    assert fewest_cases(0.01) == 299


def test_one_cases_questions_are_not_independent():
    assert assess(compared(np.zeros((30, 20), bool)), DEFAULTS).status == "not shown"


def test_easy_questions_do_not_hide_a_damaged_one():
    changed = np.zeros((1000, 20), bool)
    assert assess(compared(changed), DEFAULTS).status == "within"
    changed[:50, 7] = True
    finding = assess(compared(changed), DEFAULTS)
    assert finding.status == "outside" and "question 'q7', agreement is 95.0%" in finding.reasons[0]


def test_a_safe_margin_is_rarely_unsafe():
    """Answers change 1.05% of the time at every margin, so none is safe."""

    def found(rng, rate):
        tops, flips = rng.uniform(0.5, 1, 700), rng.random(700) < rate
        return metrics.safe_margin(
            [
                tuple(
                    metrics.Prediction(n, "q", "noul", np.array([p, 1 - p]))
                    for p in (1 - top if flip else top, top)
                )
                for n, (top, flip) in enumerate(zip(tops, flips, strict=True))
            ]
        )

    rng = np.random.default_rng(0)
    assert np.mean([found(rng, 0.0105) is not None for _ in range(300)]) <= 0.05
    assert found(rng, 0)["margin"] == 0
