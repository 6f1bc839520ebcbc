"""The report's two charts, as PNG bytes."""

import io
from typing import Any

from matplotlib.figure import Figure


def _square(x_label: str, y_label: str) -> tuple[Figure, Any]:
    figure = Figure(figsize=(4.6, 4.2), dpi=130, layout="constrained")
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], color="0.7", linewidth=1, zorder=0)
    axes.set(xlabel=x_label, ylabel=y_label, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _png(figure: Figure, axes: Any) -> bytes:
    for label in axes.legend(frameon=False, loc="upper left").get_texts():
        label.set_parse_math(False)  # a file's name may hold a dollar sign
    file = io.BytesIO()
    figure.savefig(file, format="png")
    return file.getvalue()


def drift_scatter(points: dict[str, list[list[float]]]) -> bytes:
    figure, axes = _square(
        "reference: probability of its answer", "file: that answer's probability"
    )
    for name, pairs in points.items():
        axes.scatter(*zip(*pairs, strict=True), s=12, alpha=0.6, linewidths=0, label=name)
    return _png(figure, axes)


def reliability_diagram(curves: dict[str, list[dict[str, Any]]]) -> bytes:
    figure, axes = _square(
        "probability of the answer given", "share of those answers that is right"
    )
    for name, bins in curves.items():
        x, y = ([row[key] for row in bins] for key in ("probability", "accuracy"))
        [line] = axes.plot(x, y, linewidth=1, label=name)
        sizes = [10 + 200 * row["share"] for row in bins]
        axes.scatter(x, y, s=sizes, color=line.get_color(), alpha=0.5, clip_on=False)
    return _png(figure, axes)
