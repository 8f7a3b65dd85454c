"""The joint model's linear part where there are many classes: a linear discriminant, from one sum over the rows.

A logistic model needs dozens of rounds, each with a number for every class and feature. This needs those numbers once,
as the classes' totals, and the features' second moments. See Hastie, Tibshirani and Friedman (2009), section 4.3.
"""

import math

import numpy as np

from hmr_common.model.arrays import Layers
from hmr_common.rows import Array
from hmr_party.masked_sums.shares import Steps, part_of_a_mean, total_in_pieces
from hmr_party.methods.joint.descent import OwnRows
from hmr_party.methods.joint.jitter import Jitter

_BOUND = 256.0  # of a mean product of two features
_ROWS_AT_ONCE = 4096
_RIDGE = 0.05  # in mean variances within a class
# Features are far from normal and independent, so the logits are too sure, the more so the more features there are.
# Dividing them by root(features) over this lets the weighing start near its end.
_TEMPERING = 8.0


class Discriminant:
    def __init__(self, log_prior: Array, jitter: Jitter, steps: Array) -> None:
        """`steps` are the features' steps for the jitter."""
        self._log_prior, self._jitter, self._steps = log_prior, jitter, steps
        self.layers: Layers = []

    def _own_sums(self, rows: OwnRows) -> Array:
        """Features x (features and classes). As in a gradient, one factor is jittered and the other has noise."""
        width, shares = len(self._steps), np.exp(self._log_prior)
        sizes = np.r_[self._steps, np.sqrt(shares * (1 - shares))]
        sums = np.zeros((width, len(sizes)), np.float32)
        for start in range(0, len(rows.y), _ROWS_AT_ONCE):
            part = slice(start, start + _ROWS_AT_ONCE)
            x, y = rows.jittered[part], rows.y[part]
            second = self._jitter.noise((len(y), len(sizes)), sizes)
            second[:, :width] += x
            second[np.arange(len(y)), width + y] += 1
            sums += (x * rows.weights[part, None]).T @ second
        return sums

    def fit(self, rows: OwnRows) -> Steps[None]:
        width, classes = len(self._steps), len(self._log_prior)
        products, by_class = np.hsplit(self._own_sums(rows), [width])
        upper = np.triu_indices(width)
        own = np.r_[np.bincount(rows.y, rows.weights, classes), by_class.ravel(), (products + products.T)[upper] / 2]
        total = yield from total_in_pieces(part_of_a_mean(own, rows.fraction, _BOUND, 4))

        shares, by_class, triangle = np.split(total, [classes, classes + width * classes])
        shares = shares.clip(1e-9)
        means = by_class.reshape(width, classes) / shares
        moments = np.zeros((width, width))
        moments[upper] = moments[upper[::-1]] = triangle
        variances, axes = np.linalg.eigh(moments - (means * shares) @ means.T)
        variances = variances.clip(0) + _RIDGE * variances.clip(0).mean() + 1e-9
        weights = (axes / variances) @ (axes.T @ means) / max(math.sqrt(width) / _TEMPERING, 1)
        bias = self._log_prior - (means * weights).sum(axis=0) / 2
        self.layers = [(weights.astype(np.float32), bias.astype(np.float32))]
