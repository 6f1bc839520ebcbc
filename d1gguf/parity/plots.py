"""The reports' charts, as PNG bytes."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure

Colours = Mapping[str, str]


def colours_of(names: Sequence[str]) -> Colours:
    """A file keeps its colour from one chart to the next."""
    return {name: f"C{index}" for index, name in enumerate(names)}


def _axes(x_label: str, y_label: str, diagonal: bool = True) -> Any:
    axes = Figure(figsize=(4.6, 4.2), dpi=130, layout="constrained").subplots()
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    if diagonal:
        axes.plot([0, 1], [0, 1], color="0.7", linewidth=1, zorder=0)
        axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    return axes


def _png(axes: Any, place: str = "upper left") -> bytes:
    for label in axes.legend(frameon=False, loc=place).get_texts():
        label.set_parse_math(False)  # a file's name may hold a dollar sign
    axes.figure.savefig(file := io.BytesIO(), format="png")
    return file.getvalue()


def drift_scatter(points: dict[str, list[list[float]]], colours: Colours) -> bytes:
    axes = _axes("reference: probability of its answer", "file: that answer's probability")
    for name, pairs in points.items():
        x, y = zip(*pairs, strict=True)
        axes.scatter(x, y, s=12, alpha=0.6, linewidths=0, label=name, color=colours[name])
    return _png(axes)


def reliability_diagram(curves: dict[str, list[dict[str, Any]]], colours: Colours) -> bytes:
    axes = _axes("probability of the answer given", "share of those answers that is right")
    for name, bins in curves.items():
        x, y = ([row[key] for row in bins] for key in ("probability", "accuracy"))
        colour, sizes = colours.get(name, "0.2"), [10 + 200 * row["share"] for row in bins]
        axes.plot(x, y, linewidth=1, label=name, color=colour)
        axes.scatter(x, y, s=sizes, color=colour, alpha=0.5, clip_on=False)
    return _png(axes)


def size_against_drift(files: Sequence[dict[str, Any]], limit: float, colours: Colours) -> bytes:
    axes = _axes("size, MB", "drift", diagonal=False)
    axes.axhline(limit, color="0.5", linestyle="--", linewidth=1, label="the limit")
    for file in sorted(files, key=lambda file: file["bytes"]):
        place = file["bytes"] / 1e6, file["drift"]["mean_total_variation"]
        axes.scatter(*place, label=file["name"], color=colours[file["name"]], clip_on=False)
    axes.set_ylim(bottom=0)
    axes.ticklabel_format(style="plain")
    return _png(axes, "best")
