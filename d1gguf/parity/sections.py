"""A parity report's data as a document."""

from collections.abc import Callable, Mapping
from typing import Any

from ..display.blocks import Block, Figure, Heading, Table, Verbatim
from ..display.figures import decimal, percent
from . import plots
from .metrics import MIN_CASES, NEAR_TIE, SCORES

Report = dict[str, Any]
Columns = dict[str, tuple[str, Callable[[Any], str]]]
SCORE_NAMES = ["accuracy", "Brier", "log loss", "ECE"]
DEMO_NOTE = "These figures are for the demo, a toy model. They say nothing of d1-3B."
OPTIONS_SHOWN, QUESTIONS_SHOWN = 6, 200
_count = "{:,}".format
_BOUNDED_COLUMNS: Columns = {
    "cases": ("cases", _count),
    "changed": ("changed", _count),
    "agreement": ("agreement", percent),
    "agreement_at_least": ("agreement is at least", percent),
    "mean_total_variation": ("drift", decimal),
    "drift_at_most": ("drift is at most", decimal),
    "largest_difference": ("largest difference", decimal),
}
_DRIFT_COLUMNS: Columns = {
    "decisions": ("decisions", _count),
    "agreement": ("agreement", percent),
    "changed": ("changed", _count),
    "changed_near_ties": ("of them near ties", _count),
    "mean_total_variation": ("drift", decimal),
    "mean_kl": ("KL", decimal),
    "p95_difference": ("p95 difference", decimal),
    "largest_difference": ("largest difference", decimal),
    "mean_score_error": ("score error", decimal),
}


def score_cells(scores: dict[str, Any], signed: bool = False) -> list[str]:
    """Accuracy, Brier, log loss and ECE, each with its interval where there is one."""
    cells = []
    for name in SCORES:
        interval = scores["intervals"][name] if scores["intervals"] else []
        value, *ends = (decimal(number, 3, signed) for number in [scores[name], *interval])
        cells.append(f"{value} [{', '.join(ends)}]" if ends else value)
    return cells


def too_few(cases: int) -> list[Block]:
    text = (
        f"Only {cases} cases have labels, and intervals or a verdict on accuracy need {MIN_CASES}."
    )
    return [text] if cases < MIN_CASES else []


def summary(report: Report) -> list[Block]:
    files, cases, gate = report["files"], report["cases"], report["gate"]
    blocks: list[Block] = [Heading("d1gguf parity report", 1), report["verdict"]]
    if any(file["demo"] for file in files):
        blocks.append(DEMO_NOTE)
    blocks += [
        _overview(report),
        f"{cases['count']:,} cases from {cases['file']}, with {cases['distinct']:,} distinct "
        "states. Agreement is the share of decisions with the reference's answer; drift is the "
        "mean total variation.",
    ]
    if cases["distinct"] < (fewest := report["limits"]["fewest_cases"]):
        blocks.append(
            f"That is not enough to show any file within these limits, which takes {fewest:,} "
            "distinct cases even if no answer moves."
        )
    for file in files:
        blocks += _token_warning(file) + ([_margin_advice(file)] if file["drift"] else [])
    if report["passed"] and (gate["max_drift"], gate["min_agreement"]) != (None, None):
        blocks.append("The gate passes: every file is shown to be within the limits that were set.")
    return blocks + [f"The gate fails: {text}" for text in gate["missed"]]


def _overview(report: Report) -> Table:
    rows, reference = [], report["reference"]
    for file in report["files"]:
        drift, labelled = file["drift"] or {}, file["labelled"]
        rows.append(
            [
                file["file"]
                if file["file"] == file["name"] + ".gguf"
                else "{name}: {file}".format_map(file),
                file["status"],
                f"{file['bytes'] / 1e6:,.1f} MB",
                f"{file['median_seconds'] * 1000:,.0f} ms",
                percent(drift.get("agreement")),
                decimal(drift.get("mean_total_variation")),
                percent(labelled and labelled["model"]["accuracy"]),
            ]
        )
    labelled = next((file["labelled"] for file in report["files"] if file["labelled"]), None)
    accuracy = percent(labelled and labelled["reference"]["accuracy"])
    name = reference.get("file") or f"PyTorch {reference['dtype']}"
    speed = f"{reference['median_seconds'] * 1000:,.0f} ms"
    rows.append([name, "reference", "-", speed, "-", "-", accuracy])
    header = ["file", "verdict", "size", "median time a case", "agreement", "drift", "accuracy"]
    return Table(header, rows)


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
        return f"{file['name']}: no margin is shown to give 99% agreement."
    return (
        f"{file['name']} is shown to agree at least 99% of the time where its top option leads the "
        f"next by {safe['margin']:g} or more. {percent(safe['share_of_decisions'])} of decisions "
        f"clear that margin, and {percent(safe['share_of_cases'])} of cases do with all their "
        "questions."
    )


def details(report: Report, pictures: Mapping[str, bytes]) -> list[Block]:
    compared = [file for file in report["files"] if file["drift"]]
    names = [file["name"] for file in compared + report.get("search", [])]
    colours = plots.colours_of([*dict.fromkeys(names)])
    blocks = _sizes(report, compared, colours) + _questions(compared)
    blocks += _drift(compared, report["noise_floor"], colours) if compared else []
    blocks += _accuracy([file for file in compared if file["labelled"]], colours)
    for file in compared:
        unchanged = [item for item in file["worst"] if not item["changed"]]
        for title, items in (
            (f"Every changed answer of {file['name']}: {len(file['changed']):,}", file["changed"]),
            *(
                [(f"Largest moves of {file['name']} that changed no answer", unchanged)]
                * bool(unchanged)
            ),
        ):
            blocks.append(Heading(title))
            blocks += [block for item in items for block in _decision(item, file["name"], pictures)]
    return [*blocks, Heading("Provenance"), _provenance(report)]


def _table(first: str, columns: Columns, rows: dict[str, Report]) -> Table:
    return Table(
        [first, *(title for title, _ in columns.values())],
        [
            [name, *(show(row[key]) for key, (_, show) in columns.items())]
            for name, row in rows.items()
        ],
    )


def _sizes(report: Report, compared: list[Report], colours: plots.Colours) -> list[Block]:
    if not (files := report.get("search", compared[1:] and compared)):
        return []
    caption = "Size against drift"
    if "search" in report:
        caption += ", for each candidate, on the search's cases. No other figure here uses those."
    rows = {f"{file['name']}, {file['bytes'] / 1e6:,.1f} MB": file["drift"] for file in files}
    chart = plots.size_against_drift(files, report["limits"]["max_drift"], colours)
    return [Heading("Size"), Figure(caption, chart), _table("file", _DRIFT_COLUMNS, rows)]


def _questions(files: list[Report]) -> list[Block]:
    blocks: list[Block] = []
    for file in files:
        ranked = sorted(
            file["questions"].items(), key=lambda item: -item[1]["mean_total_variation"]
        )
        rows = {"(all questions)": file["drift"], **dict(ranked[:QUESTIONS_SHOWN])}
        blocks += [
            Heading(f"Each question: {file['name']}"),
            _table("question", _BOUNDED_COLUMNS, rows),
            "The bounds are one-sided, at 95%, over distinct cases."
            + " report.json has the questions that moved less." * (len(ranked) > QUESTIONS_SHOWN),
        ]
    return blocks


def _drift(files: list[Report], noise_floor: Report | None, colours: plots.Colours) -> list[Block]:
    overall = {file["name"]: file["drift"] for file in files}
    if noise_floor:
        overall["noise floor: PyTorch bfloat16 against float32"] = noise_floor
    points = {file["name"]: file["top_probabilities"] for file in files}
    blocks: list[Block] = [
        Heading("Drift"),
        _table("file", _DRIFT_COLUMNS, overall),
        f"A near tie is one where the reference's top two options were less than {NEAR_TIE} apart. "
        "A decision's difference is its largest change in any one probability. KL is from the "
        "reference to the file, in nats. Score error is the mean change in a score, in levels.",
        Figure(
            "Each dot is a decision; those off the diagonal moved.",
            plots.drift_scatter(points, colours),
        ),
    ]
    for file in files:
        splits = file["splits"].items()
        groups = {f"{split}: {name}": d for split, found in splits for name, d in found.items()}
        blocks += [
            Heading(f"By kind of decision: {file['name']}", 3),
            _table("", _DRIFT_COLUMNS, groups),
        ]
    return blocks


def _accuracy(files: list[Report], colours: plots.Colours) -> list[Block]:
    if not files:
        return []
    reference = files[0]["labelled"]["reference"]
    rows = [["reference", *score_cells(reference)]]
    curves = {"reference": reference["reliability"]}
    for file in files:
        rows.append([file["name"], *score_cells(file["labelled"]["model"])])
        rows.append(
            [f"change by {file['name']}", *score_cells(file["labelled"]["change"], signed=True)]
        )
        curves[file["name"]] = file["labelled"]["model"]["reliability"]
    return [
        Heading("Against the labels"),
        Table(["", *SCORE_NAMES], rows),
        f"{reference['decisions']:,} labelled decisions. Brackets are 95% intervals from "
        "resampling whole cases; a change is paired. Lower is better, except for accuracy.",
        *too_few(reference["cases"]),
        Figure(
            "Reliability: below the diagonal is overconfident. Larger dots hold more decisions.",
            plots.reliability_diagram(curves, colours),
        ),
    ]


def _decision(item: Report, name: str, pictures: Mapping[str, bytes]) -> list[Block]:
    outcome = (
        "{reference_answer} became {model_answer}" if item["changed"] else "stayed {model_answer}"
    )
    options = zip(
        item["options"], item["option_names"], item["reference"], item["model"], strict=True
    )
    likeliest = sorted(options, key=lambda option: -max(option[2:]))[:OPTIONS_SHOWN]
    rows = [
        [shown + " (expected)" * (label == item["expected"]), decimal(theirs), decimal(ours)]
        for label, shown, theirs, ours in likeliest
    ]
    asked = item["asked"]
    return [
        Heading(("Case {id}, {question}: " + outcome).format_map(item), 3),
        *(
            Figure(f"Picture {n}", pictures[f], "jpeg", f)
            for n, f in enumerate(item["picture_files"], 1)
        ),
        *([] if item["state"] is None else [Verbatim(item["state"])]),
        f"Question: {asked['instructions'] or asked['criteria']}",
        Table(["option", "reference", name], rows),
    ]


def _provenance(report: Report) -> Table:
    reference = report["reference"]
    route = "the checkpoint's own system_one" if reference["remote_code"] else "stock classes"
    route += ", {dtype} on {device}, torch {torch}, transformers {transformers}"
    facts = {
        "made": "{created} on {system}".format_map(report),
        "versions": "d1gguf {d1gguf}, Python {python}".format_map(report["versions"]),
        "cases sha256": reference["cases"],
        "reference": ("{file} on {device}" if "file" in reference else route).format_map(reference),
        "reference weights sha256": reference["weights"],
    }
    backend = "{device}, {kernel} kernel, {threads} threads, llama-cpp-python {llama_cpp_python}"
    for file in report["files"]:
        name = file["name"]
        facts[f"{name} file"] = file["file"]
        facts[f"{name} sha256"] = file["sha256"]
        facts[f"{name} projector sha256"] = file["projector_sha256"] or "none"
        facts[f"{name} tensors"] = ", ".join(f"{n} {t}" for t, n in file["tensor_types"].items())
        facts[f"{name} backend"] = backend.format_map(file["runtime"])
    return Table(["", ""], list(facts.items()))
