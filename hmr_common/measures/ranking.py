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


def placements(scores: Array, positive: Array) -> Array:
    """For each row, the share of the other side's rows against which it is ranked rightly.

    On either side their mean is the AUC, and their spread gives its variance (DeLong and others, 1988).
    """
    distinct, ranks = np.unique(scores, return_inverse=True)
    counts = counts_by_rank(ranks, positive, len(distinct))
    negatives_below, positives_below = (counts.cumsum(axis=1) - counts / 2) / counts.sum(axis=1, keepdims=True)
    return np.asarray(np.where(positive, negatives_below[ranks], 1 - positives_below[ranks]))


def average_precision(counts: Array) -> float:
    """The area under the precision-recall curve: the mean, over the positive rows, of the precision down to each."""
    negatives, positives = counts[:, ::-1]
    precisions = positives.cumsum() / np.maximum((negatives + positives).cumsum(), 1)
    return float(positives @ precisions / positives.sum())
