"""How the models do on the held-back rows, reduced to what the policy shares."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from hmr_common.model.parts import Published
from hmr_common.protocol import Cell, HeldBack
from hmr_common.rows import Array
from hmr_party.strategy import Site

SMALLEST_CELL = 5
_MOST_ROWS = 20_000


class HeldBackRows:
    """Never trained on, never sent, and never used to steer the run."""

    def __init__(self, site: Site) -> None:
        held = site.holdings.held_back
        self._data = held[np.sort(site.rng("held back").permutation(len(held))[:_MOST_ROWS])]
        self._scorer = site.scorer(self._data.rows)
        self._classes = site.setup.schema.classes

    def __len__(self) -> int:
        return len(self._data)

    def predict(self, models: Sequence[Published]) -> Array:
        return self._scorer.combined(models).labels

    def right(self, predicted: Array) -> int:
        return int((predicted == self._data.y).sum())

    def balanced(self, predicted: Array) -> float:
        y = self._data.y
        return float(np.mean([(predicted[y == label] == label).mean() for label in np.unique(y)]))

    def counts(self, combined: Array, own_right: int) -> HeldBack:
        return HeldBack(rows=len(self), combined_right=self.right(combined), own_right=own_right)

    def confusion(self, predicted: Array) -> tuple[Cell, ...]:
        """A class's small cells are merged into one with an empty `predicted`, or dropped if that is small too."""
        cells = Counter(zip(self._data.y.tolist(), predicted.tolist(), strict=True))
        shared: Counter[tuple[str, str]] = Counter()
        for (label, guess), count in cells.items():
            if count >= SMALLEST_CELL or label != guess:
                shared[self._classes[label], self._classes[guess] if count >= SMALLEST_CELL else ""] += count
        return tuple(Cell(label=a, predicted=b, rows=n) for (a, b), n in sorted(shared.items()) if n >= SMALLEST_CELL)
