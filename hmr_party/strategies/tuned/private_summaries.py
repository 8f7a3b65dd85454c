"""Differentially private summaries, for adding or removing one of a party's training rows.

Rows are first put in a public view, in which every coordinate lies in [-1, 1]. Three noised statistics then
share one epsilon: counts by class, sums by class, and the pooled second moments about the
noised means. A row belongs to one class, so it touches one count and one sum.
"""

import numpy as np

from hmr_common.kinds.catalogue import kind_of
from hmr_common.model.arrays import Feed
from hmr_common.rows import Array
from hmr_common.schema import Schema
from hmr_party.policy.noise import Accountant
from hmr_party.strategies.tuned.common_view import as_base
from hmr_party.strategies.tuned.summaries import Spread, Summary

SHARES = {"counts": 0.04, "sums": 0.48, "moments": 0.48}
_RESIDUAL_RADIUS = 0.2  # of the view's own radius; longer residuals are shortened to it


def public_view(schema: Schema) -> tuple[bytes, int]:
    """A base made from the schema and the public bounds alone, and its width. It is the same at every party."""
    graph = kind_of(schema).graph()
    unit, width = kind_of(schema).emit_public_view(graph)
    view = graph.op("Clip", graph.op("Sub", graph.op("Mul", unit, 2.0), 1.0), -1.0, 1.0)
    return as_base(graph, view), width


def statistics(view: Array, y: Array, classes: Array, centres: Array) -> dict[str, tuple[Array, float]]:
    """Each exact statistic, with the most that one row can move it in Euclidean norm."""
    view, reach = view.astype(np.float64).clip(-1, 1), np.sqrt(view.shape[1])
    residuals, radius = view - centres[np.searchsorted(classes, y)], _RESIDUAL_RADIUS * reach
    residuals *= radius / np.maximum(np.linalg.norm(residuals, axis=1, keepdims=True), radius)
    return {
        "counts": (np.array([float((y == label).sum()) for label in classes]), 1.0),
        "sums": (np.stack([view[y == label].sum(axis=0) for label in classes]), reach),
        "moments": ((residuals.T @ residuals)[np.triu_indices(view.shape[1])], radius**2),
    }


def summarise_privately(
    sources: tuple[Feed, ...], view: Array, y: Array, classes: Array, least: int, accountant: Accountant
) -> Summary:
    """`classes` are the party's, sorted, which its peers know already."""
    width = view.shape[1]

    def noised(name: str, centres: Array) -> tuple[Array, float]:
        return accountant.spend(name, *statistics(view, y, classes, centres)[name], SHARES[name])

    origin = np.zeros((len(classes), width))
    counts, count_noise = noised("counts", origin)
    means = (noised("sums", origin)[0] / np.maximum(counts, 1)[:, None]).clip(-1, 1)
    moments, moment_noise = noised("moments", means)
    # From here on only noised numbers are used.
    upper, total = np.zeros((width, width)), max(counts.sum(), 1)
    upper[np.triu_indices(width)] = moments
    values, vectors = np.linalg.eigh(upper / total, UPLO="U")
    factor = (vectors * np.sqrt(values.clip(min(moment_noise / total, 0.1), 1))).T
    kept = counts >= max(least, 3 * count_noise)
    sizes = np.rint(counts[kept]).astype(np.int64)
    return Summary(sources, classes[kept], sizes, means[kept], np.zeros_like(sizes), [Spread(factor, np.zeros(width))])
