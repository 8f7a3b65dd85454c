"""Newton's method on a few coefficients, where each evaluation of the loss is a round of sums over the parties."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag
from scipy.optimize import lsq_linear

from hmr_common.rows import Array

_LARGEST = 6.0  # of a coefficient. The least is 0, so that no evidence counts against what it speaks for
DIGITS = 4  # of a step. Processors differ in their last digits, and all the parties must try the same coefficients


class Quadratic(NamedTuple):
    """A loss, as it is near some coefficients."""

    loss: float
    gradient: Array
    hessian: Array

    def times(self, factor: float) -> "Quadratic":
        return Quadratic(factor * self.loss, factor * self.gradient, factor * self.hessian)

    def plus(self, other: "Quadratic") -> "Quadratic":
        return Quadratic(self.loss + other.loss, self.gradient + other.gradient, self.hessian + other.hessian)

    def beside(self, other: "Quadratic") -> "Quadratic":
        """The sum of two losses, of which each has coefficients of its own."""
        hessian = block_diag(self.hessian, other.hessian)
        return Quadratic(self.loss + other.loss, np.r_[self.gradient, other.gradient], hessian)


def gaussian_prior(distance: Array, precision: float) -> Quadratic:
    """Give the loss that pulls coefficients back, which lie at that distance from where they are expected."""
    return Quadratic(precision * (distance**2).sum() / 2, precision * distance, precision * np.eye(len(distance)))


class Newton:
    """Evaluate the loss at `trying`, give it to `step`, and repeat. `best` has the least loss so far."""

    def __init__(self, start: Array) -> None:
        self.best = self.trying = start
        self._least = np.inf

    def step(self, found: Quadratic) -> bool:
        """Say whether the last step helped. One that did not is cut to a third."""
        if found.loss >= self._least:
            self.trying = self.best + (self.trying - self.best) / 3
            return False
        self.best, self._least = self.trying, found.loss
        self.trying = (self.best + _step_within_bounds(self.best, found)).clip(0, _LARGEST).round(DIGITS)
        return True


def _step_within_bounds(coefficients: Array, found: Quadratic) -> Array:
    """The kinds of evidence are much alike, so a free step that is clipped afterwards can lead uphill."""
    root = np.linalg.cholesky(found.hessian)
    bounds = -coefficients, _LARGEST - coefficients
    return np.asarray(lsq_linear(root.T, -np.linalg.solve(root, found.gradient), bounds, method="bvls").x)
