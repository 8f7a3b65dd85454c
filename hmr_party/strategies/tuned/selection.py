"""Which violation is worth a row. Plain arrays in, a choice out."""

from collections.abc import Sequence

import numpy as np

from hmr_common.margin import max_model
from hmr_common.rows import Array

NEIGHBOURS = 10
AGREEMENT = 0.5  # the share of a row's neighbours that must have its label
CLEAR = 0.9  # the same, for a row to teach a party a class of which it has a few rows already
SYSTEMATIC = 0.5  # the share that a party must get wrong too, if it already knows the class
BANDWIDTH = 0.3  # of the median squared distance between violations
MOST_CANDIDATES = 400
_PENDING_DISCOUNT = 0.3


def _squared_distances(some: Array, rows: Array) -> Array:
    return np.asarray((some * some).sum(axis=1)[:, None] - 2 * some @ rows.T + (rows * rows).sum(axis=1))


class Neighbourhoods:
    """Each row's nearest own rows. A row of a small class looks at fewer of them."""

    def __init__(self, rows: Array, y: Array) -> None:
        self.rows, self.y = rows, y
        count = min(NEIGHBOURS, len(rows) - 1)
        nearest = []
        for start in range(0, len(rows), 512):
            distances = _squared_distances(rows[start : start + 512], rows)
            distances[np.arange(len(distances)), np.arange(start, start + len(distances))] = np.inf
            near = np.argpartition(distances, count, axis=1)[:, :count]
            nearest.append(np.take_along_axis(near, np.take_along_axis(distances, near, 1).argsort(axis=1), 1))
        self._nearest = np.concatenate(nearest)
        self._counts = np.minimum(count, np.bincount(y)[y] // 3)
        self._alike = (y[self._nearest] == y[:, None]) & (np.arange(count) < self._counts[:, None])
        # A row unlike its neighbours may be mislabelled, and would teach a receiver something false.
        self.typical = self._alike.sum(axis=1) >= AGREEMENT * self._counts
        self.clear = self._alike.sum(axis=1) >= CLEAR * self._counts

    def systematic(self, wrong: Array) -> Array:
        """Rows x parties: the party is wrong not just on this row, but on its like."""
        shared = (wrong[self._nearest] & self._alike[:, :, None]).sum(axis=1)
        return np.asarray(shared >= SYSTEMATIC * self._counts[:, None])


def excess(scores: Sequence[Array], classes: Sequence[Array], y: Array) -> Array:
    """Rows x parties: by how much the party's best wrong class beats the true one. Its row maximum is -rho."""
    combined = max_model(scores, classes)
    true = combined.scores[np.arange(len(y)), np.searchsorted(combined.classes, y)]
    wrong = [
        np.where(known == y[:, None], -1, matrix).max(axis=1) for matrix, known in zip(scores, classes, strict=True)
    ]
    return np.asarray(np.stack(wrong, axis=1) - true[:, None])


def worth_sending(around: Neighbourhoods, wrong: Array, bases: Sequence[Array], classes: Sequence[Array]) -> Array:
    """Rows x parties: the row would teach the party something, and is not just a hard or a mislabelled case."""
    lacks = np.stack([~np.isin(around.y, known) for known in classes], axis=1)
    misses = ~_knows(bases, classes, around.y) & around.clear[:, None]
    return np.asarray(around.typical[:, None] & (lacks | misses | around.systematic(wrong)))


def _knows(scores: Sequence[Array], classes: Sequence[Array], y: Array) -> Array:
    """Rows x parties: the party's base gets most of the row's class right. A few stray labels do not make it so."""
    right = [known[matrix.argmax(axis=1)] == y for matrix, known in zip(scores, classes, strict=True)]
    return np.stack([np.bincount(y, hits)[y] > np.bincount(y)[y] / 2 for hits in right], axis=1)


def most_useful(
    around: Neighbourhoods, wanted: Array, pending: Sequence[tuple[int, int]], rng: np.random.Generator
) -> int:
    """The row with the most other violations of its class near it, summed over its two best receivers.

    `wanted` is rows x parties. `pending` are (row, receiver) pairs sent but not yet learned: their class is
    about to improve at that receiver.
    """
    candidates = rng.permutation(np.flatnonzero(wanted.any(axis=1)))[:MOST_CANDIDATES]
    rows, y = around.rows[candidates], around.y[candidates]
    distances = _squared_distances(rows, rows).clip(0)
    closeness = np.exp(-distances / (BANDWIDTH * np.median(distances) + 1e-6)) * (y[:, None] == y)
    need = wanted[candidates].astype(np.float32)
    for row, receiver in pending:
        need[y == around.y[row], receiver] *= _PENDING_DISCOUNT
    gains = (closeness @ need) * wanted[candidates]
    return int(candidates[np.sort(gains, axis=1)[:, -2:].sum(axis=1).argmax()])
