"""Accuracy curves with bands: the line is the mean over seeds, and the band their range."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.harness import RESULTS, Result, accuracy_at

_COLOURS = {"paper": "#ee7733", "tuned": "#0077bb"}


def panels(titles: Sequence[str], columns: int = 3) -> tuple[Figure, dict[str, Axes]]:
    columns = min(columns, len(titles))
    rows = -(-len(titles) // columns)
    figure = Figure(figsize=(max(4.2 * columns, 6), 3.2 * rows), layout="constrained")
    return figure, {title: figure.add_subplot(rows, columns, n + 1, title=title) for n, title in enumerate(titles)}


def curves(axes: Axes, runs: Mapping[str, Sequence[Result]], levels: Mapping[str, float], most: int) -> None:
    """With one seed, the band is that run's 95% interval on the test rows."""
    for name, results in runs.items():
        end = min(result["budget"] or most for result in results)
        counts = sorted({0, end, *(point["examples"] for result in results for point in result["curve"])})
        values = np.array([[accuracy_at(result, count) for count in counts] for result in results])
        low, high = values.min(axis=0), values.max(axis=0)
        if len(results) == 1:
            half = 196 * np.sqrt(values[0] / 100 * (1 - values[0] / 100) / results[0]["final"]["rows"])
            low, high = low - half, high + half
        axes.plot(counts, values.mean(axis=0), color=_COLOURS.get(name), label=name)
        axes.fill_between(counts, low, high, color=_COLOURS.get(name), alpha=0.2, linewidth=0)
    for (name, level), style in zip(levels.items(), ("--", ":"), strict=False):
        axes.axhline(level, color="grey", linestyle=style, linewidth=1, label=name)
    axes.set(xlabel="examples sent", ylabel="accuracy, %", xlim=(0, most))
    axes.legend(loc="lower right", fontsize=8)


def save_figure(figure: Figure, name: str) -> None:
    RESULTS.mkdir(exist_ok=True)
    figure.savefig(RESULTS / f"{name}.png", dpi=80)
