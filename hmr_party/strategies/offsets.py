"""Numbers to add to each class's log score, so that a model predicts each class as often as it occurs."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, logsumexp

from hmr_common.rows import Array

_SPREAD = 0.5  # the standard deviation of a Gaussian prior, which keeps a class of a few rows from moving far


def class_offsets(logs: Array, y: Array, row_weights: Array) -> Array:
    """They change how the party's say is divided among its classes, and on average not how much it has."""
    counts = np.bincount(y, row_weights, logs.shape[1])

    def loss_and_gradient(offsets: Array) -> tuple[float, Array]:
        shifted = log_softmax(logs + offsets, axis=1)
        loss = offsets @ offsets / (2 * _SPREAD**2) - row_weights @ shifted[np.arange(len(y)), y]
        return float(loss), offsets / _SPREAD**2 + row_weights @ np.exp(shifted) - counts

    offsets = minimize(loss_and_gradient, np.zeros(logs.shape[1]), jac=True, method="L-BFGS-B").x
    gained = logsumexp(logs + offsets, axis=1) - logsumexp(logs, axis=1)
    return np.asarray(offsets - np.average(gained, weights=row_weights))
