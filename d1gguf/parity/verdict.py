"""The report's opening advice, and the gate's decision."""

from typing import Any

from .metrics import MIN_CASES

DEFAULT_MAX_DRIFT, DEFAULT_MIN_AGREEMENT = 0.02, 0.99

File = dict[str, Any]


def judge(files: Any, max_drift: float | None, min_agreement: float | None) -> dict[str, Any]:
    gated = max_drift is not None or min_agreement is not None
    missed = [text for file in files for text in _misses(file, max_drift, min_agreement)]
    gate = {
        "max_drift": max_drift,
        "min_agreement": min_agreement,
        "missed": missed if gated else [],
    }
    limits = (max_drift, min_agreement) if gated else (DEFAULT_MAX_DRIFT, DEFAULT_MIN_AGREEMENT)
    return {"gate": gate, "passed": not gate["missed"], **_advise(files, *limits)}


def _misses(file: File, max_drift: float | None, min_agreement: float | None) -> list[str]:
    found = []
    if count := len(file["token_mismatches"]):
        found.append(f"token ids differ from the reference's in {count} decisions")
    if drift := file["drift"]:
        if max_drift is not None and not drift["mean_total_variation"] <= max_drift:
            found.append(f"drift {drift['mean_total_variation']:.2g} is over {max_drift:g}")
        if min_agreement is not None and not drift["agreement"] >= min_agreement:
            found.append(f"agreement {drift['agreement']:.1%} is under {min_agreement:.1%}")
    return [f"{file['name']}: {text}" for text in found]


def _advise(files: list[File], *limits: float | None) -> dict[str, Any]:
    compared = max(file["cases_compared"] for file in files)
    if compared < MIN_CASES:
        text = f"No verdict: {compared} cases could be compared, and one needs {MIN_CASES}."
        return {"recommended": None, "verdict": text}
    faults = {file["name"]: _misses(file, *limits) + _accuracy_loss(file) for file in files}
    if not (fit := [file for file in files if not faults[file["name"]]]):
        reasons = "; ".join(text for found in faults.values() for text in found)
        text = f"No file is close enough to the reference on these cases. {reasons}."
        return {"recommended": None, "verdict": text}
    best = min(fit, key=lambda file: file["bytes"])
    drift = best["drift"]
    text = (
        f"Deploy {best['name']}{', the smallest file within the limits' * (len(files) > 1)}: it "
        f"gives the reference's answer in {drift['agreement']:.1%} of {drift['decisions']:,} "
        f"decisions, and its probabilities move by {drift['mean_total_variation']:.2g} on average "
        f"and {drift['largest_difference']:.2g} at most."
    )
    return {"recommended": best["name"], "verdict": text}


def _accuracy_loss(file: File) -> list[str]:
    change = file["labelled"] and file["labelled"]["change"]
    if change and change["intervals"] and change["intervals"]["accuracy"][1] < 0:
        return [f"{file['name']}: accuracy is {-change['accuracy']:.1%} lower, beyond chance"]
    return []
