"""How well scores rank the rows of one class above the others."""

import numpy as np

from hmr_common.rows import Array


def counts_by_rank(ranks: Array, positive: Array, size: int) -> Array:
    """How many negative rows, and how many positive ones, have each rank."""
    return np.stack([np.bincount(ranks[rows], minlength=size) for rows in (~positive, positive)])


def counts_by_score(scores: Array, positive: Array) -> Array:
    """Each distinct score is a rank."""
    distinct, ranks = np.unique(scores, return_inverse=True)
    return counts_by_rank(ranks, positive, len(distinct))


def auc(counts: Array) -> float | None:
    """The chance that a positive row outranks a negative one, where a tie counts half (Mann-Whitney)."""
    negatives, positives = counts.astype(np.float64)
    pairs = negatives.sum() * positives.sum()
    return float(positives @ (negatives.cumsum() - negatives / 2) / pairs) if pairs else None
