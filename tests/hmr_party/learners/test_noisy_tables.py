"""The default model on noisy and wide tables, and the warning where a model is of no use."""

import warnings
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from scipy.special import expit, log_softmax
from sklearn.metrics import roc_auc_score

import hmr
from hmr.report import advice
from hmr_common.model.bundle import Bundle
from hmr_party.fitting.class_rates import class_offsets
from hmr_party.methods.gates.checking import fit_mixing
from hmr_party.methods.gates.tuning import Tuning
from tests.support.data import simulate, three, write
from tests.support.processes import command
from tests.support.results import typed


def patients(rows, seed, signal=0.6):
    """About one in twelve dies, and the columns say little about who."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 8)).astype(np.float32)
    risk = expit(signal * x[:, :4].sum(axis=1) - 3)
    return pd.DataFrame(x, columns=list("abcdefgh")).assign(
        label=np.where(rng.random(rows) < risk, "died", "lived")
    ), risk


def counts(labels, rows, width, seed):
    """Sparse counts of any size. Each class has five columns in which they occur more often."""
    rng = np.random.default_rng([seed, *labels])
    y = np.repeat(labels, rows)
    chance = np.where(np.arange(width) // 5 == y[:, None], 0.75, 0.08)
    cells = (rng.random(chance.shape) < chance) * np.ceil(rng.lognormal(2, 2, chance.shape))
    return pd.DataFrame(cells, columns=[f"taxon {number}" for number in range(width)]).assign(label=y)


def test_on_noisy_labels_the_default_ranks_nearly_as_the_truth_does_and_gets_the_rate_right():
    parties, (new, risk) = [patients(900, seed)[0] for seed in range(4)], patients(20_000, 9)
    with warnings.catch_warnings(action="error"):  # a rare outcome that is ranked well is no failure
        model = hmr.run(parties, transport="in-process", holdout=0, test=new, out="out").model
    assert {member.manifest.learner for member in Bundle.load(Path("out")).models} == {"blend"}
    found, died = model.predict_proba(new)[:, 0], new["label"] == "died"
    assert roc_auc_score(died, found) > roc_auc_score(died, risk) - 0.01
    assert found.mean() == pytest.approx((pd.concat(parties)["label"] == "died").mean(), rel=0.05)
    model.export_onnx("model.onnx")
    (scores,) = onnxruntime.InferenceSession("model.onnx").run(["scores"], {"numbers": new.iloc[:99, :8].to_numpy()})
    assert scores[:, 0] == pytest.approx(found[:99], abs=1e-4)


@pytest.mark.parametrize("settings", [{"strategy": "paper"}, {"options": {"max_depth": 4}}], ids=["paper", "options"])
def test_the_default_stays_a_forest_where_a_program_counts_on_one(settings):
    found = simulate(three(), model=None, budget=0, **settings)
    assert {party["model"] for party in found.summary["parties"]} == {"forest"}


@pytest.mark.parametrize("width", [100, 900])
def test_sparse_counts_are_told_apart_at_any_width(width):
    parties = [counts([0, own], 70, width, 0) for own in (1, 2, 3)]
    assert simulate(parties, model=None, test=counts([0, 1, 2, 3], 100, width, 1), budget=0).accuracy > 0.8


def test_offsets_give_each_class_its_rate_back_and_the_party_no_more_say():
    rng = np.random.default_rng(0)
    true = log_softmax(np.c_[rng.normal(-3, 1, 20_000), np.zeros(20_000)], axis=1)
    y, sharpened = (true + rng.gumbel(size=true.shape)).argmax(axis=1), 1.3 * true
    says = np.exp(sharpened + class_offsets(sharpened, y, np.ones(len(y))))
    assert (says[:, 0] / says.sum(axis=1)).mean() == pytest.approx((y == 0).mean(), rel=0.01)
    assert np.log(says.sum(axis=1) / np.exp(sharpened).sum(axis=1)).mean() == pytest.approx(0, abs=1e-9)


def test_weights_reach_the_best_point_within_their_bounds_where_two_kinds_of_evidence_are_alike():
    """The free optimum has a negative weight. Clipped to 0, it lies uphill of the first weights."""
    information = np.diag([285.0, 320, 50, 50, 50])
    information[0, 1] = information[1, 0] = 295
    free, tuning, rounds = np.array([2.5, -1.3, 0.3, 0.7, 0.3]), Tuning(pull=1e-6, plain_pull=0), []
    for _ in range(3):
        away = fit_mixing(rounds, tuning).trying - free
        loss, gradient = away @ information @ away / 2, information @ away
        rounds.append([100, 100, loss, *gradient, *information[np.triu_indices(5)]])
    assert fit_mixing(rounds, tuning).best == pytest.approx([2.5 - 1.3 * 295 / 285, 0, 0.3, 0.7, 0.3], abs=1e-3)


def test_gates_count_for_little_where_the_check_rows_cannot_tell_whether_they_help():
    indifferent = [[100, 100, 30, *np.zeros(20)]] * 6
    # A share s of the way from (1, 0, 0, 0) to the first weights, where 4 (1 - s) = 12 s / (1 + 1.5 * 0.87 s^2).
    expected = np.array([1, 0, 0, 0, 0.3]) + 0.2671 * np.array([-0.2, 0.5, 0.3, 0.7, 0])
    assert fit_mixing(indifferent, Tuning()).best == pytest.approx(expected, abs=1e-3)
    assert fit_mixing([[]], Tuning()).best == pytest.approx(Tuning().first_weights)  # nobody gave sums


@pytest.mark.parametrize(("bend", "has_logistic"), [(0, True), (1.2, False)], ids=["straight", "bent"])
def test_a_forest_stands_alone_only_where_it_clearly_errs_less(bend, has_logistic):
    def party(seed):
        x = np.random.default_rng(seed).normal(size=(1200, 3))
        return pd.DataFrame(x, columns=list("abc")).assign(
            label=np.where(x[:, 0] + x[:, 1] > bend * abs(x[:, 2]), 1, 0)
        )

    simulate([party(0), party(1)], model=None, label="label", budget=0, out="out", tuning={"tree_rounds": 0})
    bundle = Bundle.load(Path("out"))
    assert {b"Softmax" in bundle.parts[model.manifest.base] for model in bundle.models} == {has_logistic}


@pytest.mark.parametrize("tested", [False, True], ids=["held back", "test rows"])
def test_a_model_that_knows_nothing_is_delivered_with_a_warning(tested):
    """The rows are enough for the noised interval to rule out a good model, whatever the draw of the noise."""
    parties, test = [patients(6000, seed, signal=0)[0] for seed in range(2)], patients(3000, 9, signal=0)[0]
    with pytest.warns(UserWarning, match="not clearly better than always answering 'lived'"):
        found = hmr.run(parties, transport="in-process", test=test if tested else None, out="out")
    assert any("Do not use it as it is" in caution for caution in advice.cautions(typed(found.summary)))
    top = Path("out/report.html").read_text().partition("<h2>")[0]
    assert "not clearly better than always answering" in top
    assert f"has an AUC of {found.summary['commonest']['model_auc']:.3f}" in top


def test_a_private_run_warns_of_a_small_class_before_it_spends_and_keeps_its_risk_at_that_site():
    parties = {"large": patients(6000, 0)[0], "small": patients(200, 1)[0]}
    bounds = [flag for name in "abcdefgh" for flag in ("--bounds", f"{name}=-4,4")]
    checked = command("run", *write(parties), "--label", "label", "--private", "--epsilon", 1, *bounds, "--check")
    assert (checked.stdout + checked.stderr).count("class 'died' may be too small") == 1
    bounds = dict.fromkeys("abcdefgh", (-4, 4))
    simulate(parties, model=None, label="label", private=True, epsilon=1, bounds=bounds, out="out")
    new = patients(5000, 2)[0]
    assert hmr.load("out/parties/small/site.hmr").predict_proba(new)[:, 0].mean() > 0.03
