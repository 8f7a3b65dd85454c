"""The one way to draw privacy's noise.

It is Gaussian, and is accounted for under zero-concentrated privacy. OpenDP draws it, and converts the account to
(epsilon, delta).
"""

import math
from functools import cache
from typing import Any

import numpy as np

from hmr_common.errors import InputError
from hmr_common.rows import Array
from hmr_common.settings import Policy


def _gaussian(scale: float) -> Any:
    import opendp.prelude as dp

    dp.enable_features("contrib")
    return dp.m.make_gaussian(dp.vector_domain(dp.atom_domain(T=float, nan=False)), dp.l2_distance(T=float), scale)


@cache
def unit_scale(epsilon: float, delta: float) -> float:
    """The noise with which one statistic of sensitivity 1 would spend all of them."""
    import opendp.prelude as dp

    def is_enough(scale: float) -> bool:
        return bool(dp.c.make_fix_delta(dp.c.make_zCDP_to_approxDP(_gaussian(scale)), delta).map(1.0)[0] <= epsilon)

    return float(dp.binary_search(is_enough, bounds=(0.05, 1e7)))


def with_noise(exact: Array, scale: float) -> Array:
    return np.reshape(_gaussian(scale)(exact.astype(np.float64).ravel().tolist()), exact.shape)


def check_allowance(policy: Policy, spent: float, epsilon: float) -> None:
    """Refuse a run that would pass the policy's `max_epsilon`."""
    most = policy.max_epsilon
    if most is not None and spent + epsilon > most + 1e-9:
        raise InputError(
            f"a run at epsilon {epsilon:g} would pass `max_epsilon`, {most:g}; {spent:g} is spent. "
            "Give this party a smaller `epsilon`, or raise its `max_epsilon`"
        )


class Accountant:
    """Spends one epsilon in shares. They add up, even where each step is chosen from the results of those before."""

    def __init__(self, epsilon: float, delta: float) -> None:
        self.epsilon, self.delta = epsilon, delta
        self.left = 1.0
        self.steps: list[dict[str, Any]] = []  # for the log

    def noise(self, sensitivity: float, share: float) -> float:
        """The standard deviation that such a step gets."""
        return unit_scale(self.epsilon, self.delta) * sensitivity / math.sqrt(share)

    def share_of(self, sensitivity: float, noise: float) -> float:
        """What a step with that noise has spent."""
        return (self.noise(sensitivity, 1) / noise) ** 2

    def spend(self, name: str, exact: Array, sensitivity: float, share: float) -> tuple[Array, float]:
        """The noised statistic, and the noise's standard deviation.

        `sensitivity` is the most that adding or removing one row can move the statistic, in Euclidean norm.
        """
        if share > self.left:
            raise ValueError(f"step {name!r} would overspend epsilon")
        self.left -= share
        noise = self.noise(sensitivity, share)
        self.steps.append({"name": name, "sensitivity": sensitivity, "noise": noise})
        return with_noise(exact, noise), noise
