"""Figures are checked against scikit-learn, scipy and values worked out on paper."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from sklearn import calibration, metrics

from d1gguf.display.figures import decimal, percent
from d1gguf.parity.labelled.calibrating import fit_temperature, held_out
from d1gguf.parity.metrics import Labelled, Prediction, drift, safe_margin


def decisions(rows, labels=None, kind="choice", per_case=1):
    labels = [None] * len(rows) if labels is None else labels
    pairs = enumerate(zip(rows, labels, strict=True))
    return [Prediction(i // per_case, "q", kind, np.array(row), label) for i, (row, label) in pairs]


def pairs(first, second, kind="choice"):
    return list(zip(decisions(first, kind=kind), decisions(second, kind=kind), strict=True))


def sample(count, seed=0):
    """Probabilities, and labels drawn from them."""
    rng = np.random.default_rng(seed)
    probabilities = special.softmax(rng.normal(0, 1.5, (count, 4)), axis=1)
    return probabilities, np.array([rng.choice(4, p=row) for row in probabilities])


def test_drift():
    first = [[0.5, 0.45, 0.05], [0.1, 0.8, 0.1], [0.7, 0.2, 0.1]]
    second = [[0.4, 0.55, 0.05], [0.1, 0.3, 0.6], [0.7, 0.2, 0.1]]
    assert drift(pairs(first, second, "score")) == pytest.approx(
        {
            "decisions": 3,
            "agreement": 1 / 3,
            "changed": 2,
            "changed_near_ties": 1,
            "mean_total_variation": 0.2,
            "mean_kl": stats.entropy(first, second, axis=1).mean(),
            "p95_difference": 0.46,
            "largest_difference": 0.5,
            "mean_score_error": 0.2,
            "largest_score_error": 0.5,
        }
    )


@given(st.integers(0, 100), st.integers(1, 30))
def test_drift_is_bounded_and_zero_against_itself(seed, count):
    first, second = sample(count, seed)[0], sample(count, seed + 1)[0]
    assert drift(pairs(first, first))["mean_total_variation"] == 0
    found = drift(pairs(first, second))
    assert 0 < found["mean_total_variation"] <= np.sqrt(found["mean_kl"] / 2)  # Pinsker


def test_labelled_scores():
    probabilities, labels = sample(500)
    found = Labelled(decisions(probabilities, labels)).summary()
    top, right = probabilities.max(1), probabilities.argmax(1) == labels
    accuracy, probability = calibration.calibration_curve(right, top, n_bins=10)
    counts = np.histogram(top, np.linspace(0, 1, 11))[0]
    assert found["accuracy"] == pytest.approx(
        metrics.accuracy_score(labels, probabilities.argmax(1))
    )
    assert found["log_loss"] == pytest.approx(metrics.log_loss(labels, probabilities))
    assert found["brier"] == pytest.approx(
        4 * metrics.mean_squared_error(np.eye(4)[labels], probabilities)
    )
    assert found["ece"] == pytest.approx(counts[counts > 0] @ abs(accuracy - probability) / 500)
    assert [row["accuracy"] for row in found["reliability"]] == pytest.approx(accuracy)
    [covered] = (row for row in found["coverage"] if row["threshold"] == 0.7)
    assert (covered["share"], covered["accuracy"]) == (
        np.mean(top >= 0.7),
        right[top >= 0.7].mean(),
    )
    low, high = found["intervals"]["accuracy"]
    assert high - low == pytest.approx(2 * 1.96 * stats.sem(right), rel=0.1)


def test_intervals_resample_cases_and_are_paired():
    probabilities, labels = sample(100)
    once = Labelled(decisions(probabilities, labels))
    repeated = Labelled(decisions(probabilities.repeat(9, 0), labels.repeat(9), per_case=9))
    width = np.ptp(once.summary()["intervals"]["accuracy"])
    assert np.ptp(repeated.summary()["intervals"]["accuracy"]) == pytest.approx(width)
    assert once.change_from(once)["intervals"]["accuracy"] == [0, 0]
    assert Labelled(decisions(probabilities[:29], labels[:29])).summary()["intervals"] is None


def test_safe_margin():
    first = [[0.9, 0.1]] * 300 + [[0.45, 0.55]] * 100
    second = [[0.8, 0.2]] * 300 + [[0.56, 0.44]] * 100
    assert safe_margin(pairs(first, second)) == pytest.approx(
        {"margin": 0.2, "share_of_decisions": 0.75, "share_of_cases": 0.75}
    )
    assert safe_margin(pairs(first[:298], second[:298])) is None


def test_figures_have_one_form():
    assert [decimal(x) for x in (4e-5, 0.0039, 0, None)] == ["<0.0001", "0.0039", "0.0000", "-"]
    assert [decimal(x, 3, signed=True) for x in (-1e-5, 0.02)] == ["0.000", "+0.020"]
    assert [percent(x) for x in (0.9999, 1)] == ["99.9%", "100.0%"]


@pytest.mark.parametrize("temperature", [0.5, 1, 3])
def test_a_known_miscalibration_is_recovered(temperature):
    probabilities, labels = sample(4000)
    skewed = decisions(special.softmax(np.log(probabilities) * temperature, axis=1), labels)
    assert fit_temperature(skewed) == pytest.approx(temperature, rel=0.06)
    assert Labelled(held_out(skewed)).summary()["ece"] < 0.03


def test_a_held_out_case_is_scored_without_its_own_label():
    probabilities, labels = sample(40)
    other = np.r_[(labels[0] + 1) % 4, labels[1:]]
    first, second = (
        held_out(decisions(probabilities, labels)),
        held_out(decisions(probabilities, other)),
    )
    assert np.array_equal(first[0].probabilities, second[0].probabilities)
    assert any(
        not np.array_equal(a.probabilities, b.probabilities)
        for a, b in zip(first, second, strict=True)
    )
