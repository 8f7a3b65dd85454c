"""Borrowing from the other parties' gains."""

import numpy as np
import pytest

from hmr_common.measures.borrowing import borrowed, part_of, scale_for
from hmr_common.measures.estimates import Estimate


def totals(gains, errors, scales=1):
    scaled = zip(np.divide(gains, scales), np.divide(errors, scales), strict=True)
    return sum(part_of(Estimate(gain, error)) for gain, error in scaled)


@pytest.mark.parametrize("sizes", ["alike", "set the gains", "say nothing of the gains"])
def test_its_intervals_cover_the_true_gain_and_are_narrower(sizes):
    rng, covered, narrowing = np.random.default_rng(0), [], []
    for _ in range(600):
        cases = np.full(12, 20) if sizes == "alike" else np.exp(rng.uniform(np.log(5), np.log(300), 12))
        scales = np.array([scale_for(each) for each in cases])
        true, errors = rng.normal(0.03, abs(rng.normal(0, 0.02)), 12), scales * rng.uniform(0.01, 0.06, 12)
        true *= scales if sizes == "set the gains" else 1
        measured = rng.normal(true, errors)
        found = borrowed(Estimate(measured[0], errors[0]), scales[0], totals(measured[1:], errors[1:], scales[1:]))
        covered.append(found.low <= true[0] <= found.high)
        narrowing.append(found.error / errors[0])
    assert np.mean(covered) > 0.93
    assert np.mean(narrowing) < (0.8 if sizes == "say nothing of the gains" else 0.7)


def test_lenders_with_large_gains_and_large_errors_count_as_much_as_the_rest():
    found = borrowed(Estimate(0.05, 1), 1, totals([0.01, 0.09] * 10, [0.01, 0.09] * 10))
    assert found.value == pytest.approx(0.05, abs=0.001)


def test_a_large_party_does_not_borrow_the_whole_gain_of_small_ones():
    small = totals([0.08] * 20, [0.03] * 20, scale_for(6))
    assert borrowed(Estimate(0.02, 0.05), scale_for(246), small).value == pytest.approx(0.02, abs=0.001)


def test_a_party_that_clearly_differs_keeps_its_own_figure():
    assert borrowed(Estimate(-0.15, 0.03), 1, totals([0.03] * 20, [0.01] * 20)).high < -0.05


def test_two_lenders_are_too_few():
    assert borrowed(Estimate(0, 0.1), 1, totals([0.03] * 2, [0.01] * 2)) is None


def test_a_scale_shows_only_roughly_how_many_cases_there_are():
    assert len({scale_for(cases) for cases in range(5, 44)}) == 4
