"""A figure with its 95% interval."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hmr_common.rows import Array


@dataclass(frozen=True)
class Estimate:
    value: float
    error: float  # the standard error
    freedom: float = math.inf  # the degrees of freedom of that error; with few, it is itself uncertain

    @cached_property
    def margin(self) -> float:
        from scipy.special import stdtrit  # not at the top, since predicting has no need of SciPy

        return float(stdtrit(self.freedom, 0.975) * self.error)

    @property
    def low(self) -> float:
        return self.value - self.margin

    @property
    def high(self) -> float:
        return self.value + self.margin

    def within(self, least: float, most: float = math.inf) -> tuple[float, float]:
        """The interval, cut to what the figure can be."""
        return max(self.low, least), min(self.high, most)


def mean_of(estimates: Sequence[Estimate], weights: Sequence[float] | None = None) -> Estimate | None:
    """Of estimates from separate rows, whose errors are therefore independent."""
    if not estimates:
        return None
    shares = np.ones(len(estimates)) if weights is None else np.array(weights, float)
    shares /= shares.sum()
    variances = (shares * [each.error for each in estimates]) ** 2
    doubt = (variances**2 / [each.freedom for each in estimates]).sum()
    freedom = variances.sum() ** 2 / doubt if doubt else math.inf  # Welch and Satterthwaite's formula
    return Estimate(float(shares @ [each.value for each in estimates]), math.sqrt(variances.sum()), float(freedom))


def from_influence(value: float, influence: Array, groups: Array, unseen: float = 0.0) -> Estimate:
    """From how far each row moves the value. The rows of a group move together, so their influence is added first.

    `unseen` is the influence of a case that could have been among the rows. It keeps rows that all agree from
    looking certain, as Agresti and Min's interval for paired proportions does.
    """
    squares = np.bincount(groups, influence) ** 2
    most_freedom = max(len(squares) - 1, 1)
    variance = squares.sum() * len(squares) / most_freedom + unseen**2
    # A rare outcome's few cases carry most of the variance. This counts them, as Satterthwaite (1946) would.
    doubt = len(squares) * squares.var()
    freedom = np.clip(2 * variance**2 / doubt, 1, most_freedom) if doubt else most_freedom
    return Estimate(value, math.sqrt(variance), float(freedom))
