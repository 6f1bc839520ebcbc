"""A parity report's data as a document."""

import json
from typing import Any

from ..display.blocks import Block, Heading, Plot, Table, Verbatim
from ..models import DEMO
from . import plots
from .metrics import MIN_CASES, NEAR_TIE, SCORES

Report = dict[str, Any]
SCORE_NAMES = ["accuracy", "Brier", "log loss", "ECE"]
_DRIFT_COLUMNS = {
    "decisions": ("decisions", ","),
    "agreement": ("agreement", ".1%"),
    "changed": ("changed", ","),
    "changed_near_ties": ("of them near ties", ","),
    "mean_total_variation": ("drift", ".2g"),
    "mean_kl": ("KL", ".2g"),
    "p95_difference": ("p95 difference", ".2g"),
    "largest_difference": ("largest difference", ".2g"),
    "mean_score_error": ("score error", ".2g"),
}


def figure(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)


def score_cells(scores: dict[str, Any], form: str = ".3f") -> list[str]:
    """Accuracy, Brier, log loss and ECE, each with its interval where there is one."""
    intervals = scores["intervals"] or {}
    return [
        format(scores[name], form)
        + (" [{:{form}}, {:{form}}]".format(*intervals[name], form=form) if intervals else "")
        for name in SCORES
    ]


def too_few(cases: int) -> list[Block]:
    text = (
        f"Only {cases} cases have labels, and intervals or a verdict on accuracy need {MIN_CASES}."
    )
    return [text] if cases < MIN_CASES else []


def summary(report: Report) -> list[Block]:
    files, reference = report["files"], report["reference"]
    blocks: list[Block] = [Heading("d1gguf parity report", 1), report["verdict"]]
    if any(file["name"].startswith(DEMO) for file in files):
        blocks.append("These figures are for the demo, a toy model. They say nothing of d1-3B.")
    rows = []
    for file in files:
        drift, labelled = file["drift"] or {}, file["labelled"]
        rows.append(
            [
                file["name"],
                f"{file['bytes'] / 1e6:,.1f} MB",
                f"{file['median_seconds'] * 1000:,.0f} ms",
                figure(drift.get("agreement"), ".1%"),
                figure(drift.get("mean_total_variation"), ".2g"),
                figure(labelled and labelled["model"]["accuracy"], ".1%"),
            ]
        )
    labelled = next((file["labelled"] for file in files if file["labelled"]), None)
    accuracy = figure(labelled and labelled["reference"]["accuracy"], ".1%")
    speed = f"{reference['median_seconds'] * 1000:,.0f} ms"
    rows.append([f"PyTorch {reference['dtype']} (reference)", "-", speed, "-", "-", accuracy])
    blocks += [
        Table(["file", "size", "median time a case", "agreement", "drift", "accuracy"], rows),
        f"{report['cases']['count']:,} cases from {report['cases']['file']}. Agreement is the "
        "share of decisions with the reference's answer; drift is the mean total variation.",
    ]
    for file in files:
        blocks += _token_warning(file) + ([_margin_advice(file)] if file["drift"] else [])
    gate = report["gate"]
    if report["passed"] and (gate["max_drift"], gate["min_agreement"]) != (None, None):
        blocks.append("Every file is within the limits that were set.")
    return blocks + [f"Limit missed by {text}." for text in gate["missed"]]


def _token_warning(file: Report) -> list[Block]:
    if not (found := file["token_mismatches"]):
        return []
    first = ", ".join(f"{item['id']} ({item['question']})" for item in found[:5])
    return [
        f"{file['name']} got other token ids than the reference in {len(found):,} decisions, first "
        f"in {first}. That is a difference of prompt or tokenizer, so they count in no figure here."
    ]


def _margin_advice(file: Report) -> str:
    if not (safe := file["safe_margin"]):
        return f"{file['name']}: no margin gave 99% agreement over at least 100 decisions."
    return (
        f"{file['name']} agreed at least 99% of the time where its top option led the next by "
        f"{safe['margin']:.3f} or more. {safe['share_of_decisions']:.1%} of decisions clear that "
        f"margin, and {safe['share_of_cases']:.1%} of cases do with all their questions."
    )


def details(report: Report) -> list[Block]:
    compared = [file for file in report["files"] if file["drift"]]
    blocks = _drift(compared, report["noise_floor"]) if compared else []
    blocks += _accuracy([file for file in compared if file["labelled"]])
    for file in compared:
        blocks.append(Heading(f"Worst cases: {file['name']}"))
        blocks += [block for case in file["worst"] for block in _case(case, file["name"])]
    return [*blocks, Heading("Provenance"), _provenance(report)]


def _drift_table(first: str, rows: dict[str, Report]) -> Table:
    return Table(
        [first, *(title for title, _ in _DRIFT_COLUMNS.values())],
        [
            [name, *(figure(drift[key], form) for key, (_, form) in _DRIFT_COLUMNS.items())]
            for name, drift in rows.items()
        ],
    )


def _drift(files: list[Report], noise_floor: Report | None) -> list[Block]:
    overall = {file["name"]: file["drift"] for file in files}
    if noise_floor:
        overall["noise floor: PyTorch bfloat16 against float32"] = noise_floor
    blocks: list[Block] = [
        Heading("Drift"),
        _drift_table("file", overall),
        f"A near tie is one where the reference's top two options were less than {NEAR_TIE} apart. "
        "A decision's difference is its largest change in any one probability. KL is from the "
        "reference to the file, in nats. Score error is the mean change in a score, in levels.",
        Plot(
            "Each dot is a decision; those off the diagonal moved.",
            plots.drift_scatter({file["name"]: file["top_probabilities"] for file in files}),
        ),
    ]
    for file in files:
        splits = file["splits"].items()
        groups = {f"{split}: {name}": d for split, found in splits for name, d in found.items()}
        blocks += [Heading(f"By kind of decision: {file['name']}", 3), _drift_table("", groups)]
    return blocks


def _accuracy(files: list[Report]) -> list[Block]:
    if not files:
        return []
    reference = files[0]["labelled"]["reference"]
    rows = [["reference", *score_cells(reference)]]
    curves = {"reference": reference["reliability"]}
    for file in files:
        rows.append([file["name"], *score_cells(file["labelled"]["model"])])
        rows.append(["its change", *score_cells(file["labelled"]["change"], "+.3f")])
        curves[file["name"]] = file["labelled"]["model"]["reliability"]
    return [
        Heading("Against the labels"),
        Table(["", *SCORE_NAMES], rows),
        f"{reference['decisions']:,} labelled decisions. Brackets are 95% intervals from "
        "resampling whole cases; a change is paired. Lower is better, except for accuracy.",
        *too_few(reference["cases"]),
        Plot(
            "Reliability: below the diagonal is overconfident. Larger dots hold more decisions.",
            plots.reliability_diagram(curves),
        ),
    ]


def _case(case: Report, name: str) -> list[Block]:
    title = (
        f"Case {case['id']}, question {case['question']}: moved by {case['total_variation']:.2g}"
    )
    state = "[picture]\n" * case["pictures"] + (case["state"] or "")
    rows = [
        [label + " (expected)" * (label == case["expected"]), f"{theirs:.4f}", f"{ours:.4f}"]
        for label, theirs, ours in zip(
            case["options"], case["reference"], case["model"], strict=True
        )
    ]
    return [
        Heading(title, 3),
        Verbatim(f"{state.rstrip()}\n\n{json.dumps(case['asked'], ensure_ascii=False)}".lstrip()),
        Table(["option", "reference", name], rows),
    ]


def _provenance(report: Report) -> Table:
    reference = report["reference"]
    route = "the checkpoint's own system_one" if reference["remote_code"] else "stock classes"
    facts = {
        "made": "{created} on {system}".format_map(report),
        "versions": "d1gguf {d1gguf}, Python {python}".format_map(report["versions"]),
        "cases sha256": reference["cases"],
        "reference": route
        + ", {dtype} on {device}, torch {torch}, transformers {transformers}".format_map(reference),
        "reference weights sha256": reference["weights"],
    }
    backend = "{device}, {kernel} kernel, {threads} threads, llama-cpp-python {llama_cpp_python}"
    for file in report["files"]:
        name = file["name"]
        facts[f"{name} sha256"] = file["sha256"]
        facts[f"{name} projector sha256"] = file["projector_sha256"] or "none"
        facts[f"{name} tensors"] = ", ".join(f"{n} {t}" for t, n in file["tensor_types"].items())
        facts[f"{name} backend"] = backend.format_map(file["runtime"])
    return Table(["", ""], list(facts.items()))
