"""Rows counted by class and by band of predicted risk.

The bands are the same at every party, so the counts add up. Their total gives an AUC over all the rows, and curves.
"""

import math

import numpy as np
from scipy.special import expit

from hmr_common.measures import ranking
from hmr_common.measures.estimates import Estimate
from hmr_common.records import Record
from hmr_common.rows import Array

EDGES = np.r_[-9:-5, -5:5:0.5, 5:10]  # in log odds
RISKS = expit(np.r_[EDGES[0] - 1, (EDGES[1:] + EDGES[:-1]) / 2, EDGES[-1] + 1])  # in the middle of each band


def band_of(chances: Array) -> Array:
    return np.asarray(np.searchsorted(expit(EDGES), chances))


class Bands(Record):
    """One class against the rest, from the lowest risk to the highest. With noise, a count may be below 0."""

    label: str
    inside: tuple[float, ...]  # rows of the class
    outside: tuple[float, ...]
    noise: tuple[float, ...]  # the standard deviation of each band's counts

    def auc(self) -> Estimate | None:
        """None unless both sides have rows that stand out from the noise."""
        counts, noise = np.array([self.outside, self.inside]), np.array(self.noise)
        sizes = counts.sum(axis=1, keepdims=True)
        if sizes.min() <= max(2 * np.linalg.norm(noise), 1):
            return None
        area = ranking.auc(counts)
        assert area is not None
        # How far one more row in each cell would move the area, by DeLong's placements.
        outside_below, inside_below = (counts.cumsum(axis=1) - counts / 2) / sizes
        influence = (np.array([1 - inside_below, outside_below]) - area) / sizes
        from_sampling = (counts.clip(0) * influence**2).sum()
        from_noise = ((noise * np.abs(influence).sum(axis=0)) ** 2).sum()
        return Estimate(min(max(area, 0), 1), math.sqrt(from_sampling + from_noise), max(float(sizes.min()) - 1, 1))

    def as_rows(self) -> tuple[Array, Array]:
        """Made-up probabilities with about these counts in the bands of `EDGES`, and whether each is of the class."""
        rows = np.rint(np.add(self.inside, self.outside)).astype(int)
        inside = _whole_counts(np.array(self.inside), rows)
        counts = np.r_[inside, rows - inside]
        return np.repeat(np.r_[RISKS, RISKS], counts), np.repeat(np.arange(len(counts)) < len(RISKS), counts)


def _whole_counts(noised: Array, most: Array) -> Array:
    """What a band cannot hold is carried to the next. Merely cutting counts off at 0 would add to their sum."""
    counts, carried = np.zeros(len(noised), int), 0.0
    for band in np.argsort(most, kind="stable"):
        counts[band] = min(max(round(noised[band] + carried), 0), most[band])
        carried += noised[band] - counts[band]
    return counts
