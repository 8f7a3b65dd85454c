"""Borrowing from the other parties' gains."""

import numpy as np

from hmr_common.measures.borrowing import borrowed, part_of
from hmr_common.measures.estimates import Estimate


def totals(gains, errors):
    return sum(part_of(Estimate(gain, error)) for gain, error in zip(gains, errors, strict=True))


def test_its_intervals_cover_the_true_gain_and_are_narrower():
    rng, covered, narrowing = np.random.default_rng(0), [], []
    for _ in range(600):
        true, errors = rng.normal(0.03, abs(rng.normal(0, 0.02)), 12), rng.uniform(0.01, 0.06, 12)
        measured = rng.normal(true, errors)
        found = borrowed(Estimate(measured[0], errors[0]), totals(measured[1:], errors[1:]))
        covered.append(found.low <= true[0] <= found.high)
        narrowing.append(found.error / errors[0])
    assert np.mean(covered) > 0.93
    assert np.mean(narrowing) < 0.7


def test_a_party_that_clearly_differs_keeps_its_own_figure():
    assert borrowed(Estimate(-0.15, 0.03), totals([0.03] * 20, [0.01] * 20)).high < -0.05


def test_two_lenders_are_too_few():
    assert borrowed(Estimate(0, 0.1), totals([0.03] * 2, [0.01] * 2)) is None
