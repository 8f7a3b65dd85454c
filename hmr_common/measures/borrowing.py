"""What the other parties' gains say of one party's, from four totals.

It is a random-effects meta-analysis. A party with few cases has more to gain, so every gain is first divided by

    scale = sqrt(30 / (cases + 10))

The true gains are then normal around a common mean, with a spread tau, and each party measures its own with a known
error. On that scale the errors are much alike, and all count the same. To weigh them by their errors would pull the
mean down, since an unlucky own model makes both a party's gain and its error large.

A party takes its own part off the totals again, so that what it borrows is independent of what it has measured.
"""

import math

import numpy as np

from hmr_common.measures.estimates import Estimate
from hmr_common.rows import Array

LEAST_LENDERS = 3  # beside the party that borrows
_UNITS = np.array([1, 100, 100**2, 100**2])  # points, or a masked sum would round the squares to 0
SUMS = len(_UNITS)
_USUAL_SPREAD = 0.02  # in accuracy or AUC: the scale of the half-normal prior on tau
_SPREADS = _USUAL_SPREAD * np.arange(0.05, 5, 0.1)
_LEAST_SPREAD = 0.005  # by which sites differ however many cases they have
# Beforehand, one party in twenty is unlike the rest, as when its labels mean something else.
_UNLIKE_SHARE, _UNLIKE_SPREAD = 0.05, 0.1


def scale_for(cases: int) -> float:
    """It is about 1 at 20 cases, and falls as the error of the party's own model does.

    What a party lends shows its scale, so the cases count only in half octaves.
    """
    half_octaves = round(2 * math.log2(cases + 10))
    return math.sqrt(30 / 2 ** (half_octaves / 2))


def part_of(scaled: Estimate) -> Array:
    """A party's terms of the sums of 1, gain, gain^2 and error^2, once the last three are divided by its scale."""
    return np.asarray(_UNITS * [1, scaled.value, scaled.value**2, scaled.error**2])


def _beliefs(logs: Array) -> Array:
    beliefs = np.exp(logs - logs.max())
    return np.asarray(beliefs / beliefs.sum())


def borrowed(own: Estimate, scale: float, others: Array) -> Estimate | None:
    """The mean and the standard deviation of the party's true gain, given its own measurement and the others' sums."""
    count, gains, squared_gains, squared_errors = others / _UNITS
    if round(count) < LEAST_LENDERS:
        return None
    scatter = max(squared_gains - gains**2 / count, 0)
    # For each tau, the variance of a lender's measured gain. The scatter is about that, times chi-squared.
    measured = _SPREADS**2 + max(squared_errors / count, 0)
    beliefs = _beliefs(-((_SPREADS / _USUAL_SPREAD) ** 2 + (count - 1) * np.log(measured) + scatter / measured) / 2)
    # For each tau, and last for a party unlike the rest: how far this party's gain may lie from what is expected.
    expected = scale * gains / count
    priors = np.r_[scale**2 * (_SPREADS**2 + measured / count) + _LEAST_SPREAD**2, _UNLIKE_SPREAD**2]
    beliefs = np.r_[(1 - _UNLIKE_SHARE) * beliefs, _UNLIKE_SHARE]
    # Bayes's rule, with the party's own measurement.
    variances = priors + own.error**2
    beliefs = _beliefs(np.log(beliefs + 1e-300) - (np.log(variances) + (own.value - expected) ** 2 / variances) / 2)
    trust = priors / variances  # in its own measurement
    means = expected + trust * (own.value - expected)
    value = float(beliefs @ means)
    return Estimate(value, float(np.sqrt(beliefs @ (trust * own.error**2 + (means - value) ** 2))))
