"""Which violation is worth a row. Plain arrays in, a choice out."""

from collections.abc import Sequence

import numpy as np

from hmr_common.rows import Array

_MOST_CANDIDATES = 400
_RIDGE = 1e-3  # keeps a constant feature from making the scatter singular
_BANDWIDTH = 0.3  # of the median squared distance between violations


def _squared_distances(some: Array, rows: Array) -> Array:
    return np.asarray((some * some).sum(axis=1)[:, None] - 2 * some @ rows.T + (rows * rows).sum(axis=1)).clip(0)


class Neighbourhoods:
    """Each row's nearest own rows, found when first needed. A row of a small class looks at fewer of them."""

    def __init__(self, rows: Array, y: Array, neighbours: int) -> None:
        self.rows, self.y = rows, y
        self._nearest = np.full((len(rows), min(neighbours, len(rows) - 1)), -1)
        self._counts = np.minimum(neighbours, np.bincount(y)[y] // 3)

    def share(self, places: Array, flags: Array) -> Array:
        """For the rows at `places`, the share of their neighbours that are of their class and have the flag."""
        most, new = self._nearest.shape[1], places[(self._nearest[places] < 0).any(axis=1)]
        for start in range(0, len(new), 512):
            distances = _squared_distances(self.rows[some := new[start : start + 512]], self.rows)
            distances[np.arange(len(some)), some] = np.inf
            near = np.argpartition(distances, most, axis=1)[:, :most]
            self._nearest[some] = np.take_along_axis(near, np.take_along_axis(distances, near, 1).argsort(axis=1), 1)
        nearest, counts = self._nearest[places], self._counts[places]
        alike = (self.y[nearest] == self.y[places, None]) & flags[nearest] & (np.arange(most) < counts[:, None])
        return np.where(counts > 0, alike.sum(axis=1) / np.maximum(counts, 1), 1)


def worth_sending(around: Neighbourhoods, blamed: Array, right: Sequence[Array], me: int, systematic: float) -> Array:
    """Which rows would teach the party that is `blamed` for them something. That is -1 where a row is no violation.

    `right` says, for each party, which rows its base gets right. The sender's must be right about the row, and about
    rows around it that the receiver's gets wrong. Otherwise the row is a hard case, or has a wrong label.
    """
    worth = np.zeros(len(blamed), bool)
    for party in set(blamed.tolist()) - {-1, me}:
        places = np.flatnonzero((blamed == party) & right[me])
        worth[places] = around.share(places, right[me] & ~right[party]) >= systematic
    return worth


def most_useful(around: Neighbourhoods, wanted: Array, blamed: Array, sent: Array, rng: np.random.Generator) -> int:
    """The wanted row with the most others near it that have its class and its receiver.

    Violations near the rows in `sent`, which have yet to be learned, are about to be mended and count for less.
    """
    candidates = rng.permutation(np.flatnonzero(wanted))[:_MOST_CANDIDATES]
    both = np.r_[candidates, sent]
    distances = _squared_distances(around.rows[both], around.rows[candidates])
    closeness = np.exp(-distances / (_BANDWIDTH * np.median(distances) + 1e-6))
    closeness *= (around.y[both, None] == around.y[candidates]) & (blamed[both, None] == blamed[candidates])
    need = 1 - closeness[len(candidates) :].max(axis=0, initial=0)
    return int(candidates[(closeness[: len(candidates)] @ need).argmax()])


def lead_over_flat_borders(rows: Array, y: Array, right: Array) -> float:
    """How much more often a base is `right` than linear discriminant analysis is, on the same rows.

    An example bends a border around itself. Where flat borders do as well, what is still wrong is mostly noise.
    """
    classes, places, counts = np.unique(y, return_inverse=True, return_counts=True)
    means = np.stack([rows[y == label].mean(axis=0) for label in classes]).astype(np.float64)
    scatter = rows - means[places]
    weights = np.linalg.solve(scatter.T @ scatter / len(rows) + _RIDGE * np.eye(rows.shape[1]), means.T)
    scores = rows @ weights - (means * weights.T).sum(axis=1) / 2 + np.log(counts)
    return max(float(right.mean() - (scores.argmax(axis=1) == places).mean()), 0.0)
