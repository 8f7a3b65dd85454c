"""Per-class statistics in the space that gates read, and synthetic rows drawn from them.

A summary is a mixture of Gaussians, each a mean, a low-rank factor and a diagonal. No statistic rests on
fewer distinct rows than the stated minimum. A class's statistics hold at most a tenth as many numbers as
its rows do, and the covariance that small classes share at most a tenth as many as all the rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hmr_common import limits
from hmr_common.errors import Refused
from hmr_common.model.arrays import Feed, pack, unpack
from hmr_common.rows import Array
from hmr_party.models.embedding import principal_axes

ROWS_A_NUMBER = 10
_MOST_RANK = 40
_MOST_COMPONENTS = 4


@dataclass(frozen=True)
class Spread:
    factor: Array  # rank x width
    diagonal: Array  # standard deviations of what the factor leaves

    @staticmethod
    def of(residuals: Array, rank: int) -> "Spread":
        axes, variances = principal_axes(residuals, max(rank, 1))
        factor = (axes * np.sqrt(variances)).T[:rank]
        return Spread(factor, np.sqrt((np.mean(residuals**2, axis=0) - np.sum(factor**2, axis=0)).clip(0)))


@dataclass(frozen=True)
class Summary:
    """An entry of `classes`, `rows`, `means` and `spread_of` for each component."""

    sources: tuple[Feed, ...]
    classes: Array
    rows: Array
    means: Array
    spread_of: Array
    spreads: Sequence[Spread]

    def draw(self, components: Array, rng: np.random.Generator) -> Array:
        drawn = self.means[components].astype(np.float32)
        for number, spread in enumerate(self.spreads):
            chosen = np.flatnonzero(self.spread_of[components] == number)
            drawn[chosen] += rng.standard_normal((len(chosen), len(spread.factor)), np.float32) @ spread.factor
            drawn[chosen] += rng.standard_normal((len(chosen), len(spread.diagonal)), np.float32) * spread.diagonal
        return drawn

    def to_bytes(self) -> bytes:
        arrays = {f"spread{n}": np.vstack([s.diagonal, s.factor]) for n, s in enumerate(self.spreads)} | {
            "means": self.means
        }
        lists = {"classes": self.classes.tolist(), "rows": self.rows.tolist(), "spread_of": self.spread_of.tolist()}
        sources = [source.model_dump() for source in self.sources]
        return pack({name: array.astype(np.float32) for name, array in arrays.items()}, sources=sources, **lists)

    @staticmethod
    def from_bytes(content: bytes, classes: int) -> "Summary":
        arrays, fields = unpack(content)
        try:
            sources = tuple(map(Feed.model_validate, fields["sources"]))
            labels, rows, spread_of = (np.array(fields[key], np.int64) for key in ("classes", "rows", "spread_of"))
            stacked = [arrays[f"spread{number}"] for number in range(len(arrays) - 1)]
            shape = len(labels), sum(len(source.columns) for source in sources)
            fits = (
                arrays["means"].shape == shape
                and labels.shape == rows.shape == spread_of.shape == shape[:1]
                and all(array.shape[1:] == shape[1:] and 0 < len(array) <= limits.GATE_WIDTH + 1 for array in stacked)
                and all(np.abs(array).max(initial=0) < 1e6 for array in arrays.values())
                and (
                    (labels >= 0) & (labels < classes) & (rows > 0) & (spread_of >= 0) & (spread_of < len(stacked))
                ).all()
            )
        except (KeyError, TypeError, ValueError, OverflowError):
            fits = False
        if not fits:
            raise Refused("a summary's arrays do not fit together")
        return Summary(sources, labels, rows, arrays["means"], spread_of, [Spread(a[1:], a[0]) for a in stacked])


def _clusters(rows: Array, most: int, least: int, seed: int) -> list[Array]:
    from sklearn.cluster import KMeans

    for count in range(most, 1, -1):
        found = KMeans(count, n_init=1, random_state=seed).fit_predict(rows)
        if np.bincount(found, minlength=count).min() >= least:
            return [rows[found == cluster] for cluster in range(count)]
    return [rows]


def _without_scarce(rows: Array, least: int) -> Array:
    """A missing cell or an absent category is 0, so a feature that few rows have would be those rows' own mean."""
    return np.asarray(rows * (np.count_nonzero(rows, axis=0) >= least))


def summarise(
    sources: tuple[Feed, ...], features: Array, y: Array, counts: Array, row_width: int, least: int, seed: int
) -> Summary:
    """`features` and `y` may be a sample of the rows that `counts` counts by class. `row_width` is a raw row's."""
    width = features.shape[1]
    vectors_a_row = min(row_width, width) / width / ROWS_A_NUMBER
    full = min(width, _MOST_RANK) + 2  # a mean, a diagonal and the factor
    useful = max(least, int(np.ceil((min(width, 8) + 2) / vectors_a_row)))
    components: list[tuple[Any, Any, Array, int]] = []
    spreads: list[Spread] = []
    pooled = []
    for label in np.unique(y):
        rows = np.unique(features[y == label], axis=0)
        if len(rows) < least or len(rows) * vectors_a_row < 1:
            continue
        rows = _without_scarce(rows, least)
        pooled.append(rows - rows.mean(axis=0))
        if len(rows) < useful:
            components.append((label, counts[label], rows.mean(axis=0), -1))
            continue
        for cluster in _clusters(rows, min(_MOST_COMPONENTS, int(len(rows) * vectors_a_row / full)), useful, seed):
            cluster = _without_scarce(cluster, least)
            components.append(
                (label, max(1, counts[label] * len(cluster) // len(rows)), cluster.mean(axis=0), len(spreads))
            )
            spreads.append(Spread.of(cluster - cluster.mean(axis=0), min(full, int(len(cluster) * vectors_a_row)) - 2))
    if any(spread < 0 for *_, spread in components):
        residuals = np.concatenate(pooled)
        spreads.append(Spread.of(residuals, min(2 * _MOST_RANK, int(len(residuals) * vectors_a_row) - 1)))
    labels, sizes, spread_of = (np.array([c[place] for c in components], np.int64) for place in (0, 1, 3))
    means = np.array([component[2] for component in components]).reshape(len(components), width)
    return Summary(sources, labels, sizes, means, np.where(spread_of < 0, len(spreads) - 1, spread_of), spreads)
