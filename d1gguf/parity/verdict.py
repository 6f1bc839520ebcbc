"""Whether a file is shown to be within some limits, the report's advice, and the gate."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from ..display.figures import decimal, percent
from ..errors import InvalidRequest
from . import metrics
from .analysis import Comparison
from .bounds import CONFIDENCE, Rates, fewest_cases
from .metrics import MIN_CASES, Pairs

DEFAULT_MAX_DRIFT, DEFAULT_MIN_AGREEMENT = 0.02, 0.99

Status = Literal["within", "outside", "not shown"]


@dataclass(frozen=True)
class Measure:
    """Drift or the share of changed answers, case by case, and the most that it may be."""

    is_drift: bool
    rates: Rates
    limit: float

    def words(self, value: float, relation: str) -> str:
        if self.is_drift:
            return f"drift {relation} {decimal(value)}, against a limit of {self.limit:g}"
        least = 100 * (1 - self.limit)
        return f"agreement {relation} {percent(1 - value)}, against a limit of {least:g}%"


@dataclass(frozen=True)
class Limits:
    max_drift: float | None = None
    min_agreement: float | None = None

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if value is not None and not 0 <= value <= 1:
                raise InvalidRequest(f"{name} must be from 0 to 1, not {value}")

    def __bool__(self) -> bool:
        return self != Limits()

    def __str__(self) -> str:
        drift = [] if self.max_drift is None else [f"drift at most {self.max_drift:g}"]
        agreement = (
            []
            if self.min_agreement is None
            else [f"agreement at least {100 * self.min_agreement:g}%"]
        )
        return " and ".join(drift + agreement)

    def with_defaults(self) -> "Limits":
        return Limits(
            DEFAULT_MAX_DRIFT if self.max_drift is None else self.max_drift,
            DEFAULT_MIN_AGREEMENT if self.min_agreement is None else self.min_agreement,
        )

    def measures(self, pairs: Pairs) -> Iterator[Measure]:
        for is_drift, limit in self._ceilings():
            measure = metrics.total_variation if is_drift else metrics.changed
            yield Measure(is_drift, metrics.case_rates(pairs, measure), limit)

    def fewest_cases(self) -> int:
        return max(fewest_cases(limit) for _, limit in self._ceilings())

    def _ceilings(self) -> Iterator[tuple[bool, float]]:
        if self.max_drift is not None:
            yield True, self.max_drift
        if self.min_agreement is not None:
            yield False, 1 - self.min_agreement


@dataclass(frozen=True)
class Finding:
    status: Status
    reasons: list[str]
    more_cases: int | None = None
    """About how many more like these would settle it, if any likely number would."""


def assess(comparison: Comparison, limits: Limits) -> Finding:
    if count := len(comparison.mismatched):
        return Finding("outside", [f"token ids differ from the reference's in {count} decisions"])
    measures = list(limits.measures(comparison.pairs))
    outside = [m.words(m.rates.mean, "is") for m in measures if m.rates.lower() > m.limit]
    outside += [*_damaged_questions(comparison, limits), *_accuracy_loss(comparison)]
    if outside:
        return Finding("outside", outside)
    if not (doubtful := [m for m in measures if m.rates.upper() > m.limit]):
        return Finding("within", [])
    needed = [m.rates.cases_to_settle(m.limit) for m in doubtful]
    most = None if None in needed else max(filter(None, needed)) - measures[0].rates.cases
    return Finding("not shown", [m.words(m.rates.upper(), "could be") for m in doubtful], most)


def _damaged_questions(comparison: Comparison, limits: Limits) -> Iterator[str]:
    """Easy questions must not hide one that suffered. Many questions must not fail by chance."""
    measures = [
        (name, measure)
        for name, pairs in comparison.by_question.items()
        if len(comparison.by_question) > 1 and len({a.case for a, _ in pairs}) >= MIN_CASES
        for measure in limits.measures(pairs)
    ]
    for name, measure in measures:
        if measure.rates.lower(1 - (1 - CONFIDENCE) / len(measures)) > measure.limit:
            yield f"on the question {name!r}, {measure.words(measure.rates.mean, 'is')}"


def _accuracy_loss(comparison: Comparison) -> Iterator[str]:
    change = comparison.labelled and comparison.labelled["change"]
    if change and change["intervals"] and change["intervals"]["accuracy"][1] < 0:
        yield f"accuracy is {percent(-change['accuracy'])} lower, beyond chance"


def judge(files: Sequence[tuple[dict[str, Any], Comparison]], given: Limits) -> dict[str, Any]:
    """The report's verdict, under both limits, and its gate, under those that were given."""
    limits = given.with_defaults()
    findings = [(file, assess(comparison, limits)) for file, comparison in files]
    gated = [(file["name"], assess(c, given)) for file, c in files] if given else []
    missed = [_sentence(name, found) for name, found in gated if found.status != "within"]
    within = [file for file, found in findings if found.status == "within"]
    if best := min(within, key=lambda file: file["bytes"], default=None):
        drift, smallest = best["drift"], ", the smallest file that is" if files[1:] else ". It is"
        text = (
            f"Deploy {best['name']}{smallest} shown to be within the limits, {limits}. It gives "
            f"the reference's answer in {percent(drift['agreement'])} of {drift['decisions']:,} "
            f"decisions, and its probabilities move by {decimal(drift['mean_total_variation'])} on "
            f"average and {decimal(drift['largest_difference'])} at most."
        )
    else:
        text = f"No file is shown to be within the limits, {limits}. "
        text += " ".join(_sentence(file["name"], found) for file, found in findings)
    return {
        "files": [{**file, **asdict(found)} for file, found in findings],
        "limits": {**asdict(limits), "fewest_cases": limits.fewest_cases()},
        "gate": {**asdict(given), "missed": missed},
        "passed": not missed,
        "recommended": best and best["name"],
        "verdict": text,
    }


def _sentence(name: str, finding: Finding) -> str:
    reasons = "; ".join(finding.reasons)
    if finding.status == "outside":
        return f"{name} is outside: {reasons}."
    more = "It is too close to the limit for any likely number of cases to settle."
    if finding.more_cases:
        more = f"About {finding.more_cases:,} more cases like these would settle it."
    return f"{name} is not shown either way: {reasons}. {more}"
