"""A party's scores for one class in a form that it can share, and back.

An AUC over all the parties' rows, and its curves, need every party's scores beside each other. So a party sorts the
rows of a class by their score for it, and likewise the other rows, and cuts both into bands. Of each band it gives only
the size, and the mean and spread of the log odds. Bands are narrow at the ends, where the curves bend most.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import expit, logit, ndtri

from hmr_common.protocol.messages import Band
from hmr_common.rows import Array

_STEP = 5  # sizes are rounded to this, or subtraction from the shared totals would give small counts
_MOST_LOG_ODDS = 12.0


def _cuts(count: int, narrowest: int) -> list[int]:
    """Bands double in size from both ends. What is left in the middle is at least as large as the narrowest."""
    low, high, size, cuts = 0, count, narrowest, []
    while high - low >= 2 * size:
        high -= size
        cuts.append(high)
        if high - low >= 2 * size:
            low += size
            cuts.append(low)
        size *= 2
    return sorted(cuts)


def bands_of(label: str, inside: bool, chances: Array, groups: Array, least: int) -> list[Band]:
    """Of the rows on one side of a class. Each band has `least` groups, so too few rows give none."""
    if len(set(groups)) < least:
        return []
    order, narrowest = np.argsort(chances, kind="stable"), _STEP * math.ceil(least / _STEP)
    while any(len(set(groups[rows])) < least for rows in np.split(order, _cuts(len(order), narrowest))):
        narrowest *= 2
    log_odds = logit(chances).clip(-_MOST_LOG_ODDS, _MOST_LOG_ODDS)
    return [
        Band(
            label=label,
            inside=inside,
            rows=_STEP * round(len(rows) / _STEP),
            mean=round(float(log_odds[rows].mean()), 1),
            spread=round(float(log_odds[rows].std()), 1),
        )
        for rows in np.split(order, _cuts(len(order), narrowest))
    ]


def as_rows(bands: Sequence[Band]) -> tuple[Array, Array]:
    """Made-up probabilities with each band's size, mean and spread, and whether each is of a row of the class."""
    log_odds = []
    for band in bands:
        bell = ndtri((np.arange(band.rows) + 0.5) / band.rows)
        log_odds.append(band.mean + band.spread * bell / bell.std())
    inside = np.repeat([band.inside for band in bands], [band.rows for band in bands])
    return expit(np.concatenate(log_odds)), inside
