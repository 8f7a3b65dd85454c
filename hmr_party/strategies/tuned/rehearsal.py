"""What a head trains on: the party's own rows, variations of the examples, and synthetic rows."""

from collections.abc import Sequence

import numpy as np

from hmr_common.rows import Array
from hmr_party.strategies.tuned.head_training import FEW_CLASSES, Batch, Geometry
from hmr_party.strategies.tuned.summaries import Summary

EXAMPLES_SHARE = 0.6  # the weight of all the examples together, against 1 for the own rows
EXAMPLE_WEIGHT = 0.3  # the most for any one, against 1 for an own class
JITTER = 1.0
BLENDING = 1.0
_OUTLIER_ROWS = 64
_OWN_ROWS = 128
_EXAMPLE_ROWS = 96
_SYNTHETIC_ROWS = 192
_SYNTHETIC_POOL = 12_000


class Rehearsal:
    """All rows here are whitened. `targets` takes the schema's classes to the head's outputs.

    Each own row and each example comes with `copies` distorted ones.
    """

    def __init__(self, geometry: Geometry, own: Array, y: Array, targets: Array, copies: int) -> None:
        self._copies = copies
        self._geometry, self._own, self._y, self._targets = geometry, own, y, targets
        self._synthetic: tuple[Array, Array, float] | None = None
        self._outliers: tuple[Array, float] | None = None

    def add_summaries(
        self, others: Sequence[Summary], own: Summary | None, own_rows: int, rng: np.random.Generator
    ) -> None:
        """Each class weighs as many rows as it has.

        Part of the party's own weight goes to rows from its own summary. Otherwise the head would learn that
        whatever looks Gaussian is foreign, and keep the foreign rows that are real.
        """
        weighted = [(summary, summary.rows.astype(float)) for summary in others if len(summary.rows)]
        if not weighted:
            return
        weighted += [(own, own.rows / 2)] if own and len(own.rows) else []
        total = sum(rows.sum() for _, rows in weighted)
        drawn, labels = [], []
        for summary, rows in weighted:
            components = np.repeat(np.arange(len(rows)), np.ceil(_SYNTHETIC_POOL * rows / total).astype(int))
            drawn.append(self._geometry(summary.draw(components, rng)))
            labels.append(summary.classes[components])
        real = own_rows - (own.rows.sum() / 2 if own else 0)
        self._synthetic = np.concatenate(drawn), np.concatenate(labels), min(total / max(real, 1), 30.0)

    def add_outliers(self, rows: Array, weight: float) -> None:
        self._outliers = (self._geometry(rows), weight) if len(rows) else None

    @property
    def has_outliers(self) -> bool:
        return self._outliers is not None

    @property
    def has_summaries(self) -> bool:
        return self._synthetic is not None

    def batch(self, examples: Array, labels: Array, rng: np.random.Generator, among: Array | None = None) -> Batch:
        """`among` restricts the own rows."""
        picked = rng.integers(len(self._own), size=_OWN_ROWS) if among is None else rng.choice(among, _OWN_ROWS)
        parts = [(self._own[picked], self._targets[self._y[picked]], 1.0)]
        if len(examples):
            rows, classes = self._vary(examples, labels, rng)
            share, own_classes = EXAMPLES_SHARE, self._targets.max()
            if own_classes > FEW_CLASSES:  # each then weighs so little that one example could drown it
                share = min(share, EXAMPLE_WEIGHT * len(labels) / (1 + self._copies) / own_classes)
            parts.append((rows, self._targets[classes], share))
        if self._synthetic:
            rows, classes, weight = self._synthetic
            picked = rng.integers(len(rows), size=_SYNTHETIC_ROWS)
            parts.append((rows[picked], self._targets[classes[picked]], weight))
        if self._outliers:
            rows, weight = self._outliers
            picked, reserved = (
                rng.integers(len(rows), size=_OUTLIER_ROWS),
                np.full(_OUTLIER_ROWS, self._targets.max()),
            )
            parts.append((rows[picked], reserved, weight / 4 if self._synthetic else weight))
        weights = np.concatenate([np.full(len(y), weight / len(y)) for _, y, weight in parts])
        return np.concatenate([x for x, _, _ in parts]), np.concatenate([y for _, y, _ in parts]), weights

    def _vary(self, examples: Array, labels: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Move each example towards another of its class, then as far as an own row strays from its class's mean."""
        first = rng.integers(len(examples), size=_EXAMPLE_ROWS)
        second = ((labels[first, None] == labels) * (1 + rng.random((_EXAMPLE_ROWS, len(labels))))).argmax(axis=1)
        rows = examples[first] + BLENDING * rng.random((_EXAMPLE_ROWS, 1), np.float32) * (
            examples[second] - examples[first]
        )
        residuals = self._geometry.residuals
        return rows + JITTER * residuals[rng.integers(len(residuals), size=_EXAMPLE_ROWS)], labels[first]
