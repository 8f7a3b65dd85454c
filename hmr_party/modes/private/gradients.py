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
from hmr_party.modes.private import measuring
from hmr_party.modes.private.coordinates import Coordinates
from hmr_party.modes.private.model import Discriminant, Pooled

ROUNDS = 40
_RATE_ROUNDS = 4  # the last, which fit only how common each class is
_AVERAGED = 14  # the last versions, whose mean has less noise than any one
_MOMENTUM = 0.5
_NOISE_A_STEP = 0.12  # how far noise alone may move a weight in one round. With more noise, steps are shorter
_LONGEST_STEP = 6.0  # over the loss's curvature, which is what limits a step when there is little noise
_RADIUS = 0.5  # in typical lengths of a row
_CONSTANT = 0.3  # the feature that the bias multiplies, likewise
_BOUND = 1e4  # of a number in the mean gradient, with its noise

# Gives the noised sum of that round, from a function for the exact one and the most that one row can move it.
Release = Callable[[int, Callable[[], Array], float], Array]


class _Optimiser:
    """Descent with momentum. A model has a row for each feature, and a last one for the bias."""

    def __init__(self, rows: int, shares: Array) -> None:
        # At the start the loss bends by at most this, so a rare outcome gets the long steps that it needs.
        self._curvature = np.linalg.eigvalsh(np.diag(shares) - np.outer(shares, shares))[-1]
        self._velocity, self._summed, start = np.zeros((3, rows, len(shares)))
        self._variances: list[float] = []
        self.versions = [start]

    def step(self, gradient: Array) -> None:
        classes = gradient.shape[1]
        # Errors add up to 0 over the classes, so whatever a feature's gradient adds up to is noise.
        stray = gradient.mean(axis=1, keepdims=True)
        self._variances.append(classes * float((stray**2).mean()))
        noise = math.sqrt(np.mean(self._variances)) + 1e-12
        pace = min(_LONGEST_STEP / self._curvature, _NOISE_A_STEP / noise)
        self._velocity = _MOMENTUM * self._velocity + gradient - stray
        self._summed -= pace * self._velocity
        # Each feature's weights are shortened by as much as noise alone would have moved them (Xiao, 2010).
        by_noise = pace / (1 - _MOMENTUM) * noise * math.sqrt(len(self.versions) * (classes - 1))
        kept = (1 - by_noise / (np.linalg.norm(self._summed, axis=1, keepdims=True) + 1e-12)).clip(0)
        kept[-1] = 1
        self.versions.append(kept * self._summed)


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
        shortened = measuring.shortened(x, radius)
        rows, shares = pooled.counts.sum(), pooled.counts.sum(axis=0) / pooled.counts.sum()
        optimiser = _Optimiser(x.shape[1], shares)

        def errors(model: Array) -> Array:
            """No row's are longer than root 2."""
            found = softmax(x @ model + np.log(shares))
            found[np.arange(len(x)), self.y] -= 1
            return found

        def mean(noised: Array) -> Share:
            return Share((noised.ravel() / rows).clip(-_BOUND / parties, _BOUND / parties), _BOUND, 4)

        for number in range(ROUNDS - _RATE_ROUNDS):
            noised = release(number, lambda: shortened.T @ errors(optimiser.versions[-1]), math.sqrt(2) * radius)
            optimiser.step((yield mean(noised)).reshape(x.shape[1], -1))
        model = np.mean(optimiser.versions[-_AVERAGED:], axis=0)
        # The mean of versions is less spread than each, and so would predict a rare class too seldom.
        for count in range(1, _RATE_ROUNDS + 1):
            number = ROUNDS - _RATE_ROUNDS + count - 1
            excess = yield mean(release(number, lambda: errors(model).sum(axis=0), math.sqrt(2)))
            ratio = 1 + (excess - excess.mean()) / shares
            model[-1] -= np.log(ratio.clip(0.5, 2)) / count / _CONSTANT  # dividing by the count averages the noise
        weights = model[:-1] / scales[:, None] / length
        return Discriminant(pooled.schema, pooled.fill, weights, _CONSTANT * model[-1], pooled.counts)
