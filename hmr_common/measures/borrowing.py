"""What the other parties' gains say of one party's, from five totals.

It is a random-effects meta-analysis. The parties' true gains are normal around a common mean, with a spread
tau, and each party measures its own with a known error. Each adds its part to the totals, with the weight

    w = 1 / (error^2 + 0.02^2)

A party takes its own part off the totals again, so that what it borrows is independent of what it has measured.
"""

import numpy as np

from hmr_common.measures.estimates import Estimate
from hmr_common.rows import Array

LEAST_LENDERS = 3  # beside the party that borrows
SUMS = 5
_USUAL_SPREAD = 0.02  # in accuracy or AUC: the scale of the half-normal prior on tau
_SPREADS = _USUAL_SPREAD * np.arange(0.05, 5, 0.1)
# Beforehand, one party in twenty is unlike the rest, as when its labels mean something else.
_UNLIKE_SHARE, _UNLIKE_SPREAD = 0.05, 0.1


def part_of(gain: Estimate) -> Array:
    """A party's terms of the sums of 1, w, w^2, w * gain and w * gain^2."""
    weight = 1 / (gain.error**2 + _USUAL_SPREAD**2)
    return np.array([1, weight, weight**2, weight * gain.value, weight * gain.value**2])


def borrowed(own: Estimate, others: Array) -> Estimate | None:
    """The mean and the standard deviation of the party's true gain, given its own measurement and the others' sums."""
    count, weights, squared_weights, gains, squared_gains = others
    if round(count) < LEAST_LENDERS:
        return None
    mean, freedom = gains / weights, round(count) - 1
    # Cochran's Q is about chi-squared, times a factor that grows with tau (DerSimonian and Laird, 1986).
    scatter = max(squared_gains - gains * mean, 0)
    beyond_usual = _SPREADS**2 - _USUAL_SPREAD**2
    factor = (1 + beyond_usual * (weights - squared_weights / weights) / freedom).clip(1e-3)
    log_beliefs = -((_SPREADS / _USUAL_SPREAD) ** 2 + freedom * np.log(factor) + scatter / factor) / 2
    beliefs = np.exp(log_beliefs - log_beliefs.max())
    # For each tau, and last for a party unlike the rest: how far this party's gain may lie from the others' mean.
    variance_of_the_mean = ((weights + beyond_usual * squared_weights) / weights**2).clip(0)
    priors = np.r_[_SPREADS**2 + variance_of_the_mean, _UNLIKE_SPREAD**2]
    beliefs = np.r_[(1 - _UNLIKE_SHARE) * beliefs / beliefs.sum(), _UNLIKE_SHARE]
    # Bayes's rule, with the party's own measurement.
    variances = priors + own.error**2
    log_beliefs = np.log(beliefs + 1e-300) - (np.log(variances) + (own.value - mean) ** 2 / variances) / 2
    beliefs = np.exp(log_beliefs - log_beliefs.max())
    beliefs /= beliefs.sum()
    trust = priors / variances  # in its own measurement
    means = mean + trust * (own.value - mean)
    value = float(beliefs @ means)
    return Estimate(value, float(np.sqrt(beliefs @ (trust * own.error**2 + (means - value) ** 2))))
