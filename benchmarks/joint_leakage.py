"""What the joint rounds give away to one party, which studies every total less its own share.

These are measurements of particular attacks. A better attack may find more.
"""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
from sklearn.metrics import pairwise_distances_argmin_min, roc_auc_score, roc_curve
from sklearn.neighbors import NearestNeighbors

from benchmarks import harness, problems
from benchmarks.leakage import rows_of, simulate
from hmr_common.graphs.runtime import LocalRuntime
from hmr_common.model.bundle import Bundle
from hmr_common.model.scoring import Scorer
from hmr_common.rows import Array
from hmr_party.masked_sums.shares import Steps
from hmr_party.methods.gates.tuning import Tuning
from hmr_party.methods.joint.fitting import Fitted, Fitting

# The problem, and how many of its largest parties take part.
CASES = (("letter-d8", 8), ("avila-d5", 5), ("avila-d5", 2), ("gusto", 8))
_DIRECTIONS = 8
_NEAR = 0.5  # a guess rebuilds a row if it is nearer than this share of the way to the next row that differs


@dataclass
class Seen:
    """By the largest party."""

    totals: list[Array] = field(default_factory=list)
    others: list[Array] = field(default_factory=list)  # each total less its own share
    of_the_network: list[int] = field(default_factory=list)  # those rounds


@contextmanager
def watching() -> Iterator[Seen]:
    seen, steps = Seen(), Fitting.steps

    def watched(fitting: Fitting) -> Steps[Fitted | None]:
        inner, is_largest = steps(fitting), fitting._own.weight == max(offer.weight for offer in fitting._offers)
        share = next(inner)
        while True:
            total = yield share
            if is_largest:
                seen.of_the_network += [len(seen.totals)] * (share.width == 2)
                seen.totals.append(total.astype(np.float32))
                seen.others.append((total - share.values).astype(np.float32))
            try:
                share = inner.send(total)
            except StopIteration as end:
                fitted: Fitted | None = end.value
                return fitted

    with mock.patch.object(Fitting, "steps", watched):
        yield seen


def guesses(seen: Seen, width: int, classes: int) -> Array:
    """Rows that the first layer's gradients point to.

    A unit's gradient is a sum of rows, each times that row's error there, and its bias's is the sum of those errors.
    Where one row outweighs the rest, their ratio is that row. The same is tried along the gradient's main directions.
    """
    centre, second, found = seen.totals[1][:width], Tuning().joint_units, []
    for number in seen.of_the_network:
        gradient = seen.others[number]
        units = (len(gradient) - second - (second + 1) * classes) // (width + 1 + second)
        layer = gradient[: (width + 1) * units].reshape(width + 1, units)
        sums = np.hstack([layer, np.linalg.svd(layer, full_matrices=False)[0][:, :_DIRECTIONS]])
        sums = sums[:, np.abs(sums[-1]) > 1e-6]
        found.append((sums[:-1] / sums[-1]).T + centre)
    return np.vstack([np.zeros((0, width), np.float32), *found])


def rebuilt(rows: Array, all_rows: Array, guessed: Array) -> Array:
    """For each of the rows, whether some guess is clearly nearer to it than any other row is."""
    if not len(guessed):
        return np.zeros(len(rows), bool)
    next_row = NearestNeighbors(n_neighbors=2).fit(np.unique(all_rows, axis=0)).kneighbors(rows)[0][:, 1]
    return np.asarray(pairwise_distances_argmin_min(rows, guessed)[1] < _NEAR * next_row)


def class_means_error(seen: Seen, rows: Array, y: Array, classes: int) -> float:
    """The median over the classes, in the rows' own spread. The first gradient is minus each class's sum."""
    width = rows.shape[1]
    gradient = seen.totals[2][1:-1].reshape(width + 1, classes)
    means = seen.totals[1][:width] - (gradient[:-1] / seen.totals[1][-classes:]).T
    errors = [np.linalg.norm(means[label] - rows[y == label].mean(axis=0)) for label in range(classes)]
    return float(np.median(errors) / np.sqrt(rows.var(axis=0).sum()))


def _membership(is_member: Array, sign: Array) -> list[float]:
    """The AUC, and the percentage of members found at 1% false positives."""
    false, true, _ = roc_curve(is_member, sign)
    return [roc_auc_score(is_member, sign), 100 * float(np.interp(0.01, false, true))]


def attack(name: str, count: int, seed: int) -> harness.Result:
    """The largest party attacks the others. A fifth of their rows is kept out of the run, as the control."""
    largest = sorted(problems.load(name)[0], key=len, reverse=True)[:count]
    rng = np.random.default_rng(seed)
    marked = [rows.drop_duplicates().assign(inside=lambda rows: rng.random(len(rows)) < 0.8) for rows in largest]
    settings: dict[str, Any] = {
        "label": "y",
        "joint": True,
        "seed": seed,
        "policy": {"min_joint_parties": min(count, 3)},
    }
    with tempfile.TemporaryDirectory() as scratch, watching() as seen:
        simulate([rows[rows["inside"]].drop(columns="inside") for rows in marked], Path(scratch), **settings)
        bundle = Bundle.load(Path(scratch))
    holder, everyone = bundle.models[0], pd.concat(marked, keys=range(count), names=["party"]).reset_index("party")
    if holder.joint is None:
        return {}
    everyone = everyone[everyone["y"].astype(str).isin(np.take(bundle.schema.classes, holder.joint.classes))]
    cells = everyone.drop(columns=["party", "inside", "y"])
    scorer = Scorer(rows_of(cells, bundle), bundle.schema, bundle.parts, LocalRuntime())
    numbers = np.array([bundle.schema.class_index(str(label)) for label in everyone["y"]])
    x, y, each = scorer.features(holder.joint.sources), np.searchsorted(holder.joint.classes, numbers), everyone.index
    inside, others, classes = everyone["inside"].to_numpy(), everyone["party"].to_numpy() > 0, len(holder.joint.classes)

    logits = scorer.joint_logits(holder).astype(float)
    is_true = y[:, None] == np.arange(classes)
    margins = logits[is_true] - np.where(is_true, -np.inf, logits).max(axis=1)
    mixed = scorer.combined(bundle.models).scores[np.arange(len(each)), numbers]
    found = rebuilt(x[others], x, guesses(seen, x.shape[1], classes))
    members = inside[others]
    return {
        "others' rows": int(members.sum()),
        "rebuilt": int((found & members).sum()),
        "rebuilt, with the label": int((found & members & (margins[others] > 0)).sum()),
        "by chance": float((found & ~members).sum() * members.sum() / (~members).sum()),
        "class means' error": class_means_error(seen, x[inside], y[inside], classes),
        **dict(zip(("joint model AUC", "joint model found"), _membership(members, margins[others]), strict=True)),
        **dict(zip(("model.hmr AUC", "model.hmr found"), _membership(members, mixed[others]), strict=True)),
    }


def main() -> None:
    options = harness.arguments(__doc__, seeds=1).parse_args()
    for name, count in CASES:
        key = f"joint-leakage-{name}-{count}"
        runs = [harness.cached(f"{key}-{seed}", partial(attack, name, count, seed)) for seed in range(options.seeds)]
        means = pd.DataFrame(list(filter(None, runs))).mean().round(3).to_dict()
        print(name, count, means, flush=True)
        harness.save(
            "joint", {f"leakage, {name}, {count} parties": means | {"runs with a model": sum(map(bool, runs))}}
        )


if __name__ == "__main__":
    main()
