import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hmr
from hmr_common.errors import Refused
from hmr_common.model.arrays import Feed
from hmr_party.policy import noise
from hmr_party.strategies.tuned import private_summaries
from hmr_party.strategies.tuned.summaries import Summary, summarise
from tests.support.data import ring, simulate, stripes, three
from tests.support.logs import entries

BOUNDS = dict.fromkeys("abc", (-2.5, 2.5))


def sources(width):
    return (Feed(base="0" * 64, columns=tuple(range(width))),)


def test_summaries_mend_the_combination_with_no_row_and_are_logged_and_shown():
    found = simulate(summaries=True, budget=0, test=ring(seed=1), out="out")
    assert found.accuracy > 0.85
    assert found.summary["rows_disclosed"] == 0
    assert [entry["classes"] for entry in entries("out/parties/north", "summary")] == [2]
    assert "Class summaries" in found.report
    assert simulate(summaries=True, budget=4, test=ring(seed=1)).summary["examples_sent"] == 4


def test_every_party_must_allow_summaries():
    parties = three() | {"east": hmr.Party(three()["east"], policy={"summaries": False})}
    with pytest.raises(hmr.InputError, match="'east' withholds"):
        simulate(parties, summaries=True)


def test_a_class_that_never_leaves_is_not_summarised():
    simulate(summaries=True, budget=0, out="out", policy={"never_classes": "alpha"})
    assert entries("out/parties/north", "summary")[0]["classes"] == 1


@settings(max_examples=25)
@given(st.lists(st.integers(1, 900), min_size=1, max_size=4), st.integers(1, 30))
def test_no_statistic_rests_on_few_rows_and_a_summary_is_far_smaller_than_its_rows(sizes, width):
    y = np.repeat(np.arange(len(sizes)), sizes)
    rows = np.random.default_rng(0).normal(size=(len(y), width))
    summary = summarise(sources(width), rows, y, np.array(sizes), width, 10, 0)
    summary = Summary.from_bytes(summary.to_bytes(), len(sizes))
    assert set(summary.classes) == {label for label, size in enumerate(sizes) if size >= 10}
    assert (summary.rows >= 10).all()
    assert summary.means.size + sum(s.factor.size + s.diagonal.size for s in summary.spreads) <= rows.size / 5


def test_copies_of_one_row_do_not_make_a_class_large_enough():
    summary = summarise(sources(3), np.tile([1.0, 2, 3], (50, 1)), np.zeros(50, int), np.array([50]), 3, 10, 0)
    assert not len(summary.classes)


def test_a_summary_of_an_unknown_class_is_refused():
    rows = np.random.default_rng(0).normal(size=(50, 3))
    with pytest.raises(Refused):
        Summary.from_bytes(summarise(sources(3), rows, np.full(50, 4), np.full(5, 50), 3, 10, 0).to_bytes(), classes=2)


@given(st.integers(0, 2**32), st.integers(1, 8))
def test_one_row_moves_no_private_statistic_by_more_than_its_stated_sensitivity(seed, width):
    rng = np.random.default_rng(seed)
    view, y, classes, centres = (
        rng.normal(0, 5, (9, width)),
        rng.integers(3, size=9),
        np.arange(3),
        rng.uniform(-1, 1, (3, width)),
    )
    full, less = (private_summaries.statistics(view[n:], y[n:], classes, centres) for n in (0, 1))
    for name, (value, sensitivity) in full.items():
        assert np.linalg.norm(value - less[name][0]) <= sensitivity * (1 + 1e-9)


def test_the_noise_meets_the_exact_bound_for_the_gaussian_mechanism():
    """Balle and Wang (2018), Theorem 8, as a check that does not go through OpenDP."""
    from scipy.stats import norm

    assert sum(private_summaries.SHARES.values()) == pytest.approx(1)
    for epsilon in (0.3, 1, 8):
        scale = noise.unit_scale(epsilon, 1e-6)
        delta = norm.cdf(0.5 / scale - epsilon * scale) - np.exp(epsilon) * norm.cdf(-0.5 / scale - epsilon * scale)
        assert 1e-8 < delta <= 1e-6


def test_private_summaries_are_noised_afresh_and_epsilon_adds_up_over_runs():
    run = {"summaries": True, "budget": 0, "bounds": BOUNDS, "out": "out", "policy": {"epsilon": 4, "max_epsilon": 9}}
    parties = three(rows=400)
    assert simulate(parties, **run).accuracy > 0.8
    assert simulate(parties, **run, new_run=True).summary["parties"][0]["epsilon"] == 8
    assert len({entry["digest"] for entry in entries("out/parties/north", "summary")}) == 2
    with pytest.raises(hmr.InputError, match="max_epsilon"):
        simulate(parties, **run, new_run=True)


def test_private_summaries_need_public_bounds_for_tables_and_none_for_images():
    with pytest.raises(hmr.InputError, match="`bounds` for 'a', 'b', 'c'"):
        simulate(summaries=True, policy={"epsilon": 1})
    parties = [stripes((0, 3), 300), stripes((1, 2), 300)]
    assert simulate(parties, summaries=True, budget=0, policy={"epsilon": 8}).accuracy > 0.8


def test_epsilon_that_is_set_after_the_agreement_is_refused():
    run = {"summaries": True, "budget": 0, "bounds": BOUNDS, "out": "out"}
    with pytest.raises(hmr.InputError, match="max_epsilon"):
        simulate(**run, policy={"max_epsilon": 1})
    with pytest.raises(hmr.InputError, match="after the parties agreed"):
        simulate(**run, policy={"epsilon": 1})


def test_a_feature_that_two_rows_of_a_class_have_is_left_out_of_its_summary():
    rows = np.c_[np.random.default_rng(0).normal(size=(200, 2)), np.r_[50.0, 90.0, np.zeros(198)]]
    summary = summarise(sources(3), rows, np.zeros(200, int), np.array([200]), 3, 10, 0)
    assert summary.means[:, :2].all()
    assert not summary.means[:, 2].any()
