"""Print a race's table as Markdown, and draw its chart beside the results.

Run: python -m scripts.bench.race_report docs/race.json
"""

import json
import sys
from pathlib import Path
from statistics import geometric_mean, mean
from typing import Any

from matplotlib.figure import Figure

from d1gguf.display.blocks import Table, markdown

OURS, API, RIVALS = "d1gguf serve", "d1gguf API", ("default", "tuned")


def raced(workloads: dict[str, Any], *names: str) -> list[str]:
    return [name for name in names if all(name in runs for runs in workloads.values())]


def seconds(runs: dict[str, Any], name: str) -> float:
    return float(mean(run["seconds"] for run in runs[name]))


def speedups(workloads: dict[str, Any], rival: str, ours: str = OURS) -> list[float]:
    """One for each workload, then their geometric mean."""
    ratios = [seconds(runs, rival) / seconds(runs, ours) for runs in workloads.values()]
    return [*ratios, geometric_mean(ratios)]


def tables(workloads: dict[str, Any]) -> list[Table]:
    rivals, timed = raced(workloads, *RIVALS), raced(workloads, *RIVALS, "PyTorch BF16", OURS, API)
    times = [
        [name, *(f"{seconds(runs, who):.2f}" for who in timed)] for name, runs in workloads.items()
    ]
    times.append(["geometric mean", *[""] * len(timed)])
    for rival in rivals:
        for row, ratio in zip(times, speedups(workloads, rival), strict=True):
            row.append(f"{ratio:.2f}")
    memory = [
        [
            who,
            *(
                f"{max(r['peak_bytes'] for r in runs[who]) / 1e9:.2f}"
                for runs in workloads.values()
            ),
        ]
        for who in (*rivals, OURS)
    ]
    return [
        Table(["seconds", *timed, *(f"speed-up on {rival}" for rival in rivals)], times),
        Table(["peak GB", *workloads], memory),
    ]


def draw(workloads: dict[str, Any], path: Path) -> None:
    figure = Figure(figsize=(8, 3.2), dpi=110, layout="constrained")
    axes = figure.subplots()
    names = [*workloads, "geometric\nmean"]
    for offset, rival in zip((-0.2, 0.2), raced(workloads, *RIVALS), strict=False):
        places = [index + offset for index in range(len(names))]
        bars = axes.bar(places, speedups(workloads, rival), 0.4, label=f"{rival} llama-server")
        axes.bar_label(bars, fmt="%.2f", fontsize=8)
    axes.axhline(1, color="0.4", linewidth=0.8)
    axes.set_xticks(range(len(names)), names)
    axes.set(ylabel="times as fast", title="d1gguf serve on the random-weight twin")
    axes.legend(title="against", frameon=False, alignment="left")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path)


if __name__ == "__main__":
    source = Path(sys.argv[1])
    results = json.loads(source.read_text())
    print(markdown(tables(results["workloads"])))
    draw(results["workloads"], source.with_suffix(".png"))
