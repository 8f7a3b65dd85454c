"""No linear function of what a party receives in the joint rounds rests on fewer rows than the minimum."""

from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import null_space
from scipy.optimize import least_squares
from scipy.special import softmax

from hmr_common.protocol.messages import Offer
from hmr_party.fitting import network
from hmr_party.methods.joint import descent as joint_descent
from hmr_party.methods.joint import fitting as joint_fitting
from hmr_party.methods.joint import jitter as joint_jitter
from hmr_party.methods.joint import material as joint_material
from hmr_party.methods.joint import view as joint_view
from tests.support.data import simulate
from tests.support.joint import QUICK, bent

LEAST = 10
SIZES = {"north": 420, "south": 400, "east": 380}
# What one row of the party `east` has, and no other row at `east` or `south`.
ODD = {
    "a gap among categories": {"ward": None},
    "a category of its own": {"ward": "annex"},
    "a gap among numbers": {"dose": np.nan},
    "a 0 among 1s": {"insured": 0},
    "a 2 among 0s and 1s": {"smoker": 2},
    "one of two gaps that go together": {"systolic": np.nan, "diastolic": 1},
    "two flags that exclude each other": {"male": 1, "pregnant": 1, "other": 0},
    "a value in another party's ramps": {"depth": 50.0},
}
RARE_FEATURES = ("a gap among numbers", "a 0 among 1s")  # these are left out, and nothing else sets the row apart


def clinics(seed):
    """`north` has all that is odd elsewhere, so the model reads it. Its own share it can take off."""
    rng = np.random.default_rng(seed)
    parties = {name: bent(rows, [seed, rows]) for name, rows in SIZES.items()}
    for name, frame in parties.items():
        rows, is_north = len(frame), name == "north"
        unmeasured, kind = rng.random(rows) < 0.3, rng.integers(3, size=rows)
        frame["dose"] = np.where(is_north & (rng.random(rows) < 0.2), np.nan, rng.integers(2, size=rows))
        frame["insured"] = rng.integers(2, size=rows) if is_north else 1
        frame["smoker"] = rng.integers(2, size=rows)
        for column in ("systolic", "diastolic"):
            frame[column] = np.where(unmeasured, np.nan, rng.integers(2, size=rows))
        frame[["male", "pregnant", "other"]] = np.eye(3)[kind]
        frame["depth"] = rng.uniform(0 if is_north else 90, 100, rows)
    return parties


@pytest.fixture
def play(monkeypatch):
    """Gives what each party did: its rows, and in each round its share, the total, and the terms of any gradient."""
    seen, now = defaultdict(lambda: SimpleNamespace(rounds=[], rows=[])), SimpleNamespace(terms=[])
    steps, gradients, evaluate = joint_fitting.Fitting.steps, network.gradients, joint_descent._evaluate

    def watched(fitting):
        inner, total, own = steps(fitting), None, seen[len(fitting._material.y)]
        while True:
            now.own, now.model, now.terms = own, None, []
            try:
                share = inner.send(total)
            except StopIteration as end:
                return end.value
            own.rounds.append(this := SimpleNamespace(share=share.values, terms=list(now.terms), model=now.model))
            this.total = total = yield share

    def evaluating(model, rows, *rest):
        now.model = model
        now.own.rows.append(rows)
        return evaluate(model, rows, *rest)

    def with_every_row_in_the_trial(is_checked, **fields):
        return joint_fitting.Material(is_checked=np.zeros_like(is_checked), **fields)

    def run(parties, **tuning):
        simulate(parties, joint=True, holdout=0, tuning=QUICK | tuning)
        return [seen[rows] for rows in SIZES.values()]

    monkeypatch.setattr(joint_fitting.Fitting, "steps", watched)
    monkeypatch.setattr(joint_descent, "_evaluate", evaluating)
    monkeypatch.setattr(joint_material, "Material", with_every_row_in_the_trial)
    monkeypatch.setattr(network, "gradients", lambda *given: now.terms.append(given[0]) or gradients(*given))
    return run


def with_bias(*blocks):
    x = np.vstack(blocks).astype(float)
    return np.c_[x, np.ones(len(x))]


def rows_behind(x, functions):
    return (np.abs(x @ functions) > 1e-4).sum(axis=0)


def isolating(x):
    """For each row that is not in the span of the others, the function that is 1 there and 0 in every other row."""
    inverse = np.linalg.pinv(x, 1e-6)
    return inverse[:, np.einsum("ij,ji->i", x, inverse) > 1 - 1e-6]


@pytest.mark.parametrize(("seed", "kind"), list(enumerate(ODD)))
def test_one_odd_row_is_picked_out_by_no_combination_of_features(play, seed, kind):
    parties = clinics(seed)
    parties["east"].loc[0, list(ODD[kind])] = list(ODD[kind].values())
    _, south, east = play(parties, joint_rounds=6, joint_batch=100)  # north takes its own share off every total
    true = with_bias(south.rows[0].x, east.rows[0].x)
    is_read = np.r_[np.ptp(with_bias(south.rows[0].jittered, east.rows[0].jittered), axis=0)[:-1] > 0, True]
    odd_row = isolating(true[:, is_read])
    assert (true[SIZES["south"], is_read] @ odd_row).sum() == pytest.approx(0 if kind in RARE_FEATURES else 1)

    # Any relation among the true features may be added to such a function, and it still picks the row out.
    relations = null_space(true[:, is_read], 1e-6)
    drawn = relations @ np.random.default_rng(seed).normal(size=(relations.shape[1], 20))
    functions = np.hstack([odd_row, relations, odd_row.sum(axis=1, keepdims=True) + drawn, np.eye(is_read.sum())])
    summed = with_bias(south.rows[0].jittered, east.rows[0].jittered)[:, is_read]
    assert rows_behind(summed, functions).min() >= LEAST
    assert isolating(summed).size == 0
    for own in (south, east):  # the moments add up those same rows
        rows = own.rows[0]
        means = own.rounds[1].share[: rows.x.shape[1]] / rows.fraction - own.rounds[1].total[: rows.x.shape[1]]
        np.testing.assert_allclose(means, rows.weights @ rows.jittered, atol=1e-5)

    depths = set()
    for first, second in zip(south.rounds, east.rounds, strict=True):
        for depth, layer in enumerate(zip(*first.terms[-1:], *second.terms[-1:], strict=True)):
            inputs, errors = (np.vstack(each) for each in zip(*layer, strict=True))
            tried = functions if depth == 0 else np.eye(inputs.shape[1] + 1)
            if not (counts := errors.any(axis=1)).any():  # the last layer starts at 0, and passes no error back
                continue
            inputs = with_bias(inputs[counts])[:, is_read if depth == 0 else slice(None)]
            assert rows_behind(inputs, tried).min() >= LEAST
            assert errors[counts].all()
            depths.add(depth)
    assert depths == {0, 1, 2}


@pytest.fixture(params=["as it is", "control"])
def is_control(request, monkeypatch):
    if request.param == "control":
        monkeypatch.setattr(joint_jitter.Jitter, "inputs", lambda self, x, *rest: x)
        monkeypatch.setattr(joint_jitter, "_ERROR_NOISE", 0)
    return request.param == "control"


def received_gradients(party):
    """The linear model in its first rounds, and the others' gradient there, for features that are not centred."""
    linear = [each for each in party.rounds if each.model is not None][:12]  # the refit has new secret weights
    centre = party.rounds[1].total[: len(linear[0].model) - 1]
    gradients = np.array([(each.total - each.share)[1:-1].reshape(each.model.shape) for each in linear])
    gradients[:, :-1] += centre[:, None] * gradients[:, -1:]
    return np.array([each.model for each in linear]), gradients, centre


@pytest.mark.parametrize("ward", [None, "annex"])
def test_the_flags_of_a_column_and_the_bias_do_not_give_a_row_away(play, is_control, monkeypatch, ward):
    monkeypatch.setattr(joint_view, "_WIDTH_WITH_RAMPS", 0)  # so that the attack need not follow them
    parties = {name: bent(rows, rows) for name, rows in SIZES.items()}
    parties["east"].loc[0, "ward"] = ward
    north, _, east = play(parties, joint_rounds=90, joint_units=1)
    models, gradients, centre = received_gradients(north)
    errors = gradients[:, -1] - gradients[:, 3:-1].sum(axis=1)

    def misfit(guess):
        row = np.r_[guess[:3], -centre[3:], 1]
        expected = softmax(row @ models, axis=1) - np.eye(3)[errors[0].argmin()]
        return (guess[3] * expected - 1000 * errors).ravel()

    fits = (least_squares(misfit, [*start, 1]) for start in np.random.default_rng(0).normal(size=(5, 3)))
    guess = min(fits, key=lambda fit: fit.cost).x[:3]
    distance = np.linalg.norm(guess - east.rows[0].x[0, :3])
    least, most = (0, 0.01) if is_control else (0.3, np.inf)
    assert least <= distance < most


def test_the_first_gradient_does_not_give_away_a_row_that_is_alone_in_its_class_and_bin(play, is_control):
    """The gradient there is the class's sum of rows. Two ramps' difference then has the row's secret weight."""
    parties = {name: bent(rows, rows).assign(d=np.arange(rows) / rows) for name, rows in SIZES.items()}
    for frame in parties.values():
        frame.loc[:59, "label"] = "rare"
    parties["east"].loc[200, "label"] = "rare"
    north, south, east = play(parties, joint_rounds=3)
    _, gradients, centre = received_gradients(north)
    moments, rare = north.rounds[1].total - north.rounds[1].share, 3
    class_sum = north.rounds[1].total[-1] * moments[: len(centre)] - gradients[0, :-1, rare]
    # The last ramps are those of `d`. This function is 0 but for values near the row's, whatever the class.
    rising = np.flatnonzero(east.rows[0].x[200] + centre > 1e-6)[-1]
    bump = np.eye(len(centre))[rising - 1] - np.eye(len(centre))[rising + 1]
    assert (
        sum(np.sum((np.abs((p.rows[0].x + centre) @ bump) > 1e-6) & (p.rows[0].y == rare)) for p in (south, east)) == 1
    )
    rows = east.rows[0]
    alone = rows.fraction * rows.weights[200] * (rows.x[200] + centre) @ bump
    assert (class_sum @ bump == pytest.approx(alone, rel=0.01)) == is_control


def test_with_more_features_than_rows_it_reads_too_few_for_the_rows_to_be_independent(play):
    rng, names = np.random.default_rng(0), [f"g{number}" for number in range(800)]
    parties = {
        name: bent(rows, rows).join(pd.DataFrame(rng.normal(size=(rows, len(names))).round(2), columns=names))
        for name, rows in SIZES.items()
    }
    _, south, east = play(parties, joint_rounds=3, joint_units=1)
    assert isolating(with_bias(south.rows[0].jittered, east.rows[0].jittered)).size == 0


@given(st.lists(st.tuples(st.integers(5, 30), st.integers(1, 400)), min_size=2, max_size=30))
def test_without_any_one_party_the_jittered_cases_reach_every_other_partys_minimum(parties):
    offers = [Offer(rows=least * batches) for least, batches in parties]
    counts = [
        min(joint_jitter.cases_to_jitter(least, own, offers), own.rows)
        for (least, _), own in zip(parties, offers, strict=True)
    ]
    for attacker, own in enumerate(counts):
        assert sum(counts) - own >= max(least for number, (least, _) in enumerate(parties) if number != attacker)


def test_copies_and_groups_are_jittered_as_one_case():
    cases = np.repeat(np.arange(12), 50)
    moved = joint_jitter.Jitter(LEAST, np.random.default_rng(0)).inputs(np.zeros((600, 40)), cases, 1.0)
    assert {len(set(cases[column != 0])) for column in moved.T} == {LEAST}
