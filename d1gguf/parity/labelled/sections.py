"""What `eval`, `calibrate` and `fit` found, as documents."""

import shlex

from ...display.blocks import Block, Figure, Heading, Table
from ...display.figures import decimal, percent
from .. import plots
from ..metrics import MIN_CASES
from ..sections import DEMO_NOTE, SCORE_NAMES, Report, score_cells, too_few
from .learner import FOLDS

DETAILED_QUESTIONS, MATRIX_OPTIONS, CONFUSIONS_SHOWN = 8, 12, 10
_STAGES = {"before": "before", "held_out": "held out", "change": "change"}


def describe_eval(result: Report, in_full: bool = False) -> list[Block]:
    blocks: list[Block] = [
        Heading("d1gguf eval report", 1),
        "{model} on {backend}".format_map(result),
    ]
    blocks += [DEMO_NOTE] * result["demo"]
    if seen := result["seen_by_the_fit"]:
        blocks.append(f"{seen:,} decisions made the fit, so they cannot test it and are left out.")
    if unmeasured := result["unmeasured"]:
        blocks.append(
            f"With no labelled row to be measured on (name a column with --label): "
            f"{', '.join(unmeasured)[:500]}"
        )
    if questions := result["questions"]:
        rows = [
            [name, f"{q['cases']:,}", percent(q["accuracy"]), _span(q["interval"])]
            for name, q in questions.items()
        ]
        blocks += [
            Heading("Accuracy"),
            Table(["question", "rows", "accuracy", "95% interval"], rows),
        ]
        blocks += [f"{result['repeats']:,} repeated decisions count once."] * bool(
            result["repeats"]
        )
        blocks += _thresholds(result) + _wordings(result)
        if in_full or len(questions) <= DETAILED_QUESTIONS:
            blocks += [block for name, q in questions.items() for block in _question(name, q)]
        else:
            blocks.append("--out FOLDER writes a report with each question's options and mistakes.")
        blocks += _scores(result, in_full)
    if moved := result["reordered"]:
        blocks += [
            Heading("With each choice's options shuffled"),
            f"{moved['changed']:,} of {moved['decisions']:,} answers changed. Probabilities moved "
            f"by {decimal(moved['mean_total_variation'])} on average and "
            f"{decimal(moved['largest_difference'])} at most. --rotations averages over orders.",
        ]
    return blocks + _gate(result)


def _span(interval: list[float]) -> str:
    return "[{}, {}]".format(*map(percent, interval))


def _points(interval: list[float]) -> str:
    return "[{}, {}]".format(*(decimal(100 * end, 1, signed=True) for end in interval))


def _thresholds(result: Report) -> list[Block]:
    if (target := result["target_precision"]) is None:
        return []
    rows, flags = [], []
    for name, question in result["questions"].items():
        for key, shown in (("threshold", name), ("yes_threshold", f"{name}.yes")):
            if found := question.get(key):
                shares = (
                    percent(found[k]) for k in ("coverage", "precision", "precision_at_least")
                )
                rows.append([shown, f"{found['threshold']:g}", *shares])
                flags.append(f"{shown}={found['threshold']:g}")
            elif key in question:
                rows.append([shown, "none is shown", "-", "-", "-"])
                flags.append(f"{shown}=1")  # every answer goes to review
    header = ["answers", "lowest threshold", "rows covered", "right", "right at least"]
    advice = " ".join(f"--min-probability {shlex.quote(flag)}" for flag in flags)
    return [
        Heading(f"From which probability {100 * target:g}% of answers are shown to be right"),
        Table(header, rows),
        *([f"For batch: {advice}"] if flags else []),
    ]


def _wordings(result: Report) -> list[Block]:
    rows = [
        [
            name,
            other["file"],
            percent(q["before"]),
            percent(q["after"]),
            _points(q["interval"]),
            _better(q),
        ]
        for other in result["wordings"]
        for name, q in other["questions"].items()
    ]
    header = ["question", "wording", "first wording", "this one", "change, in points", "it is"]
    return [Heading("Other wordings, on the same rows"), Table(header, rows)] if rows else []


def _better(change: Report) -> str:
    low, high = change["interval"]
    return "better" if low > 0 else "worse" if high < 0 else "not shown to differ"


def _question(name: str, question: Report) -> list[Block]:
    options, confusion = question["options"], question["confusion"]
    rows = [
        [
            option,
            f"{o['labelled']:,}",
            f"{o['answered']:,}",
            percent(o["precision"]),
            percent(o["recall"]),
        ]
        for option, o in options.items()
    ]
    blocks: list[Block] = [
        Heading(name, 3),
        Table(["option", "labelled", "answered", "precision", "recall"], rows),
    ]
    if len(options) <= MATRIX_OPTIONS:
        counts = {(cell["label"], cell["answer"]): cell["count"] for cell in confusion}
        matrix = [
            [label, *(f"{counts.get((label, answer), 0):,}" for answer in options)]
            for label in options
        ]
        return [*blocks, Table(["labelled", *(f"answered {option}" for option in options)], matrix)]
    mistakes = [[*cell.values()] for cell in confusion if cell["label"] != cell["answer"]]
    return [*blocks, Table(["labelled", "answered", "rows"], mistakes[:CONFUSIONS_SHOWN])]


def _scores(result: Report, in_full: bool) -> list[Block]:
    groups = {"all": result["labelled"], **result["by_type"]}
    rows = [[name, f"{s['decisions']:,}", *score_cells(s)] for name, s in groups.items()]
    blocks: list[Block] = [
        Heading("All questions together, with 95% intervals"),
        Table(["", "decisions", *SCORE_NAMES], rows),
        *too_few(result["labelled"]["cases"]),
    ]
    if in_full:
        curves = {kind: scores["reliability"] for kind, scores in result["by_type"].items()}
        chart = plots.reliability_diagram(curves, plots.colours_of(list(curves)))
        blocks.append(Figure("Reliability: below the diagonal is overconfident.", chart))
    return blocks


def _gate(result: Report) -> list[Block]:
    if (least := result["gate"]["min_accuracy"]) is None:
        return []
    if result["passed"]:
        return [f"The gate passes: every question is shown to be at least {100 * least:g}% right."]
    missed = (
        (name, q) for name, q in result["questions"].items() if name in result["gate"]["missed"]
    )
    blocks: list[Block] = [f"The gate fails: {n} is not measured." for n in result["unmeasured"]]
    for name, q in missed:
        blocks.append(
            f"The gate fails: {name} is right in {percent(q['accuracy'])} of {q['cases']:,} rows, "
            f"which shows {percent(q['accuracy_at_least'])} and not {100 * least:g}%."
        )
    return blocks


def describe_calibration(result: Report) -> list[Block]:
    rows = [
        [
            q["question"],
            f"{q['cases']:,}",
            q["effect"],
            f"{q['temperature']:.2f}",
            *score_cells(q["change"], True)[1:],
        ]
        for q in result["questions"]
    ]
    overall = [[name, *score_cells(result[key], key == "change")] for key, name in _STAGES.items()]
    return [
        Heading(
            f"Calibration of {result['model']} on held-out cases ({FOLDS} folds, 95% intervals)"
        ),
        Table(["question", "cases", "effect", "temperature", *SCORE_NAMES[1:]], rows),
        "A temperature above 1 makes answers less sure. It stays 1 unless it is shown to help.",
        *(f"{kind} stays as it is: under {MIN_CASES} cases." for kind in result["too_few_cases"]),
        Heading("All questions together"),
        Table(["", *SCORE_NAMES], overall),
    ]


def describe_fit(result: Report) -> list[Block]:
    tried = [question for question in result["questions"] if "after" in question]
    if result["to_reference"]:
        header = ["drift before", "after", "change", "agreement before", "after"]
        figures = [
            [
                decimal(q["before"]),
                decimal(q["after"]),
                "[{}, {}]".format(*(decimal(end, signed=True) for end in q["interval"])),
                *(percent(q["agreement"][when]) for when in ("before", "after")),
            ]
            for q in tried
        ]
    else:
        header = ["right before", "after", "change, in points", "commonest label"]
        figures = [
            [
                percent(q["before"]),
                percent(q["after"]),
                _points(q["interval"]),
                percent(q["commonest"]),
            ]
            for q in tried
        ]
    rows = [
        [q["question"], f"{q['cases']:,}", "fitted" if q["applied"] else "left alone", *own]
        for q, own in zip(tried, figures, strict=True)
    ]
    skipped = len(result["questions"]) - len(tried)
    return [
        Heading(f"Fit of {result['model']} on held-out cases ({FOLDS} folds, 95% intervals)"),
        Table(["question", "cases", "", *header], rows),
        "A question is left alone unless the gain is shown.",
        *[f"{skipped:,} question(s) or wording(s) have under {MIN_CASES} cases."] * bool(skipped),
    ]
