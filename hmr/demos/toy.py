"""The toy problem of Wu, Liu and Zhou (2019): five classes in the plane, and pictures of the decision regions."""

from pathlib import Path
from typing import Any

import numpy as np

from hmr.demos.files import write_demo
from hmr.report.numbers import percent
from hmr.report.records import RunResult
from hmr.report.snapshots import Snapshots
from hmr_common.graphs.runtime import LocalRuntime
from hmr_common.model.bundle import Bundle
from hmr_common.model.scoring import Scorer
from hmr_common.rows import NUMBERS, Array, Rows
from hmr_common.storage import files
from hmr_party.state.shared import SHARED_FILE, Shared

MODELS = {"left": "logistic", "right": "svm", "top": "boosting"}
PICTURE_FILE = "regions.png"
_COLOURS = ("#4477aa", "#66ccee", "#ccbb44", "#ee6677", "#228833")


def points(count: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Classes 0 and 1 share the left half, 2 and 3 are a yin-yang on the right, and 4 is a band on top."""
    inner = rng.uniform((-1.95, -0.95), (1.95, 0.95), (2 * count, 2))
    inner = inner[(inner[:, 0] > 0) | (np.abs(inner[:, 1]) > 0.05)][: count * 4 // 5]
    upper, lower = (np.hypot(inner[:, 0] - 1, inner[:, 1] - centre) < 0.5 for centre in (0.5, -0.5))
    outer_side = (upper | (inner[:, 0] < 1)) & ~lower
    labels = np.where(inner[:, 0] < 0, inner[:, 1] < 0, np.where(outer_side, 2, 3))
    band = rng.uniform((-2, 1.01), (2, 1.5), (count - len(inner), 2))
    return np.vstack([inner, band]).round(5), np.r_[labels, np.full(len(band), 4)]


def write(folder: Path, seed: int = 0) -> Path:
    rng = np.random.default_rng(seed)
    x, y = points(1000, rng)
    first_half = rng.random(len(y)) < 0.5
    shares = {"left": y < 2, "right": (y == 2) | ((y == 3) & first_half), "top": (y == 4) | ((y == 3) & ~first_half)}
    tables = {name: (x[rows], y[rows]) for name, rows in shares.items()} | {"test": points(1000, rng)}
    return write_demo(folder, ["x", "y", "class"], tables, MODELS, {"strategy": "paper", "budget": 50, "seed": seed})


def draw(out: Path, result: RunResult) -> Path:
    """Each party's own model above; below, the combination as the examples arrive."""
    from matplotlib.colors import ListedColormap
    from matplotlib.figure import Figure

    folders = [out / "parties" / name for name in MODELS]
    snapshots, schema = Snapshots(folders), Bundle.load(out).schema
    marks = Shared.from_bytes(files.read(folders[0] / SHARED_FILE), SHARED_FILE).status.marks
    across, up = np.meshgrid(np.linspace(-2, 2, 320), np.linspace(-1, 1.5, 200))
    scorer = Scorer(
        Rows({NUMBERS: np.c_[across.ravel(), up.ravel()].astype(np.float32)}), schema, snapshots, LocalRuntime()
    )
    panels: list[tuple[str, Any, str]] = [("The test points", None, "test")]
    panels += [
        (f"{m.manifest.party} alone ({m.manifest.learner})", [m], m.manifest.party) for m in snapshots.at(marks[0])
    ]
    shown = {next((p for p, m in enumerate(marks) if m.violations >= count), 0) for count in (0, 5, 10)} | {
        len(marks) - 1
    }
    for place in sorted(shown):
        title = f"Combined, {marks[place].examples} examples: {percent(result.curve[place].accuracy)}"
        panels.append((title, snapshots.at(marks[place]), "test"))
    figure, colours = Figure(figsize=(14, 5.2), layout="constrained"), ListedColormap(_COLOURS)
    for number, (title, models, table) in enumerate(panels):
        axes = figure.add_subplot(2, 4, number + 1, title=title, xticks=[], yticks=[], xlim=(-2, 2), ylim=(-1, 1.5))
        if models:
            regions = scorer.combined(models).labels.reshape(across.shape)
            axes.imshow(
                regions,
                cmap=colours,
                vmin=0,
                vmax=4,
                alpha=0.35,
                origin="lower",
                extent=(-2, 2, -1, 1.5),
                interpolation="nearest",
            )
        rows = np.loadtxt(out / "data" / f"{table}.csv", delimiter=",", skiprows=1)
        axes.scatter(rows[:, 0], rows[:, 1], c=rows[:, 2], cmap=colours, vmin=0, vmax=4, s=5)
        axes.set_aspect("equal")
    figure.savefig(out / PICTURE_FILE, dpi=100)
    return out / PICTURE_FILE
