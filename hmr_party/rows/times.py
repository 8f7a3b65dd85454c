"""Under `time`: which rows are the latest, and what a figure from one stretch of time is worth."""

import math
from datetime import datetime, timedelta

import numpy as np

from hmr_common.measures.estimates import Estimate
from hmr_common.measures.scorecard import PERIODS
from hmr_common.rows import Array

_BATCHES = 8


def latest(times: Array, together: Array, share: float) -> Array:
    """A mask of about that share of the rows. Rows of one time stay on one side, and the earliest always train.

    A group, or a row with its copies, goes by its first time. A row with no time counts as the earliest.
    """
    group = np.unique(together, return_inverse=True)[1]
    first = np.full(group.max() + 1, np.inf)
    np.minimum.at(first, group, np.where(np.isnan(times), -np.inf, times))
    distinct, counts = np.unique(first[group], return_counts=True)
    if not share or len(distinct) < 2:
        return np.zeros(len(times), bool)
    rows_from = counts[::-1].cumsum()[::-1]
    cut = distinct[1:][np.abs(rows_from[1:] - share * len(times)).argmin()]
    return np.asarray(first[group] >= cut)


def periods_of(times: Array) -> Array:
    """Number each row's period from 0. They have about as many rows each, but rows of one time share a period."""
    earlier_rows = np.searchsorted(np.sort(times), times)
    return np.asarray(np.unique(earlier_rows * len(PERIODS) // len(times), return_inverse=True)[1])


def in_words(time: float, is_date: bool) -> str:
    if not is_date:
        return f"{time:.15g}"
    return (datetime(1970, 1, 1) + timedelta(days=time)).isoformat(" ", "minutes").removesuffix(" 00:00")


def independent_rows(is_right: Array, times: Array) -> int:
    """How many independent rows would give an accuracy as certain, by the method of batch means.

    Rows that lie close in time are often right or wrong together. The figure leaves, so it is a power of two.
    """
    rows = len(is_right)
    if rows < 2 * _BATCHES:
        return rows
    means = [batch.mean() for batch in np.array_split(is_right[np.argsort(times, kind="stable")], _BATCHES)]
    by_batches = Estimate(0, float(np.std(means, ddof=1)) / math.sqrt(_BATCHES), _BATCHES - 1).margin
    by_rows = Estimate(0, math.sqrt(is_right.var() / rows)).margin
    if by_batches <= by_rows:
        return rows
    worth = max(rows * (by_rows / by_batches) ** 2, 2)
    return min(int(2 ** round(math.log2(worth))), rows)
