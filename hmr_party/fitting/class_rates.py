"""Numbers to add to each class's log score, so that a model predicts each class as often as it occurs."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, logsumexp

from hmr_common.model.arrays import softmax
from hmr_common.rows import Array

_SPREAD = 0.5  # the standard deviation of a Gaussian prior, which keeps a class of a few rows from moving far


class Rates(NamedTuple):
    """How often each class occurs among some rows, and how often it is predicted. Both add up over the parties."""

    true: Array
    predicted: Array

    @staticmethod
    def of(logits: Array, y: Array, row_weights: Array) -> "Rates":
        return Rates(np.bincount(y, row_weights, logits.shape[1]), row_weights @ softmax(logits))

    @property
    def excess(self) -> Array:
        """This is also the gradient of the log loss by the offsets."""
        return np.asarray(self.predicted - self.true)

    def correction(self, smoothing: float = 0.0, most: float = np.inf) -> Array:
        """Give one step of proportional fitting, by a factor of at most `most`. `smoothing` is added to both rates."""
        ratio = (self.predicted + smoothing) / (self.true + smoothing)
        return np.asarray(-np.log(ratio.clip(1 / most, most)))


def class_offsets(logs: Array, y: Array, row_weights: Array) -> Array:
    """Fit them to the end, which one party can do on its own rows with no round of sums.

    They change how the party's weight is divided among its classes, and on average not how much it has.
    """

    def loss_and_gradient(offsets: Array) -> tuple[float, Array]:
        true = log_softmax(logs + offsets, axis=1)[np.arange(len(y)), y]
        loss = offsets @ offsets / (2 * _SPREAD**2) - row_weights @ true
        return float(loss), offsets / _SPREAD**2 + Rates.of(logs + offsets, y, row_weights).excess

    offsets = minimize(loss_and_gradient, np.zeros(logs.shape[1]), jac=True, method="L-BFGS-B").x
    gained = logsumexp(logs + offsets, axis=1) - logsumexp(logs, axis=1)
    return np.asarray(offsets - np.average(gained, weights=row_weights))
