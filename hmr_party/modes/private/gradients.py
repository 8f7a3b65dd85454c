"""The model of a private run with `joint`: logistic regression, by gradient descent on noised sums.

In each round a party sums the gradients of all its training rows, each shortened to a radius, and adds the whole
noise. So its guarantee rests neither on the masks nor on the other parties. The rounds share what the party's
statistics have left of epsilon.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hmr_common.model.arrays import softmax
from hmr_common.rows import Array
from hmr_party.joint.shares import Share, Steps
from hmr_party.modes.private.coordinates import Coordinates
from hmr_party.modes.private.model import Discriminant, Pooled

ROUNDS = 40
_AVERAGED = 20  # the last versions, whose mean has less noise than any one
_MOMENTUM = 0.8
_PACE = 1.0
_RADIUS = 1.0  # in typical lengths of a row
_CONSTANT = 0.3  # the feature that the bias multiplies, likewise
_BOUND = 1e4  # of a number in the mean gradient, with its noise

# Gives the noised sum of that round, from a function for the exact one and the most that one row can move it.
Release = Callable[[int, Callable[[], Array], float], Array]


@dataclass(frozen=True)
class Descent:
    """All in it but `x` and `y` comes from the published statistics."""

    pooled: Pooled
    x: Array  # in `Coordinates`, with NaN for a missing number
    y: Array  # by their numbers in the schema

    def steps(self, release: Release, parties: int) -> Steps[Discriminant]:
        pooled = self.pooled
        scales = Coordinates(pooled.schema).scales(pooled.variances)
        length = math.sqrt((pooled.variances / scales**2).sum())
        x = np.c_[np.nan_to_num(self.x - pooled.fill) / scales / length, np.full(len(self.x), _CONSTANT)]
        radius = math.hypot(_RADIUS, _CONSTANT)
        # A long row counts for less. That goes by its cells and not by its label, so risks stay calibrated.
        shortened = x * (radius / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), radius))
        rows, shares = pooled.counts.sum(), pooled.counts.sum(axis=0) / pooled.counts.sum()
        # At the start the loss bends by at most this, so a rare outcome gets the long steps that it needs.
        bend = np.linalg.eigvalsh(np.diag(shares) - np.outer(shares, shares))[-1]
        model, velocity, kept = *np.zeros((2, x.shape[1], len(shares))), []

        def exact() -> Array:
            errors = softmax(x @ model + np.log(shares))
            errors[np.arange(len(x)), self.y] -= 1
            return np.asarray(shortened.T @ errors)

        for number in range(ROUNDS):
            noised = release(number, exact, math.sqrt(2) * radius)  # no row's errors are longer than root 2
            total = yield Share((noised.ravel() / rows).clip(-_BOUND / parties, _BOUND / parties), _BOUND, 4)
            gradient = total.reshape(model.shape)
            # Errors add up to 0 over the classes, so whatever a feature's gradient adds up to is noise.
            velocity = _MOMENTUM * velocity + gradient - gradient.mean(axis=1, keepdims=True)
            model = model - _PACE / bend * velocity
            kept.append(model)
        model = np.mean(kept[-_AVERAGED:], axis=0)
        weights = model[:-1] / scales[:, None] / length
        return Discriminant(pooled.schema, pooled.fill, weights, _CONSTANT * model[-1], pooled.counts)
