from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.ensemble import RandomForestClassifier

from hmr.predict.metrics import probability_metrics
from hmr_common.margin import max_model
from hmr_common.model.bundle import Bundle
from hmr_common.model.gate import Gate
from hmr_common.model.scoring import Scorer
from hmr_common.protocol.votes import PATIENCE
from hmr_common.rows import Rows
from hmr_common.schema import Schema
from hmr_common.settings import Policy
from hmr_party.fitting import network
from hmr_party.methods.gates import selection
from hmr_party.methods.gates.sketch import Sketch
from hmr_party.methods.gates.trainer import Trainer
from hmr_server.scheduler import Scheduler
from tests.support.data import ring, simulate, three
from tests.support.logs import entries


def regions(rows, seed):
    """Both classes are at each of three sites, and the rule between them differs from site to site."""
    rng = np.random.default_rng(seed)
    site = rng.integers(3, size=rows)
    x = rng.normal(size=(rows, 3)) + np.outer(site, [5, 0, 0])
    label = np.choose(site, [x[:, 1] > 0, x[:, 1] < 0, x[:, 2] > 0])
    frame = pd.DataFrame(x, columns=list("abc")).assign(label=np.where(label, "yes", "no"))
    return [rows for _, rows in frame.groupby(site)], frame


@pytest.mark.parametrize("model", ["logistic", "linear", "svm", "forest", "boosting", "mlp"])
def test_sites_that_share_classes_and_differ_in_their_cases_need_no_example(model):
    found = simulate(regions(600, 0)[0], test=regions(900, 1)[1], model=model, budget=0)
    assert found.accuracy > max(0.92, found.summary["accuracy"]["initial"])


@pytest.mark.parametrize("hidden", [[5], [9, 9]])
def test_a_deep_and_a_linear_network_are_published_as_their_mean_and_come_apart_again(hidden):
    rng = np.random.default_rng(0)
    members = [
        [(rng.normal(size=shape), rng.normal(size=shape[1])) for shape in pairwise(widths)]
        for widths in ([4, *hidden, 3], [4, 3])
    ]
    rows, both = rng.normal(size=(50, 4)), network.averaged(members)
    logits = np.array([Gate((), layers).logits(rows) for layers in members])
    assert Gate((), both).logits(rows) == pytest.approx(logits.mean(axis=0))
    assert np.array([Gate((), layers).logits(rows) for layers in network.members_of(both)]) == pytest.approx(logits)
    assert [len(network.members_of(layers)) for layers in members] == [1, 1]


def test_the_noise_on_embeddings_is_shaped_as_a_class_is():
    rng = np.random.default_rng(0)
    scatter = rng.normal(size=(30, 3)) @ [[3, 0, 0], [1, 0.1, 0], [0, 0, 0]]
    noise = network.shaped_as(scatter, rng.standard_normal((200_000, 3)))
    assert np.cov(noise.T) == pytest.approx(scatter.T @ scatter / 30, rel=0.03, abs=1e-3)


def test_a_table_of_categories_alone_comes_near_a_pooled_forest():
    def table(rows, seed):
        rng = np.random.default_rng(seed)
        y = rng.integers(4, size=rows)
        typical = np.random.default_rng(0).integers(5, size=(4, 6))[y]
        cells = np.where(rng.random(typical.shape) < 0.35, rng.integers(5, size=typical.shape), typical)
        return pd.DataFrame(np.array(["red", "tan", "blue", "grey", "pink"])[cells], columns=list("abcdef")).assign(
            label=y
        )

    train, test = table(1200, 1), table(2000, 2)
    encoded = [pd.get_dummies(frame.drop(columns="label")) for frame in (train, test)]
    pooled = RandomForestClassifier(random_state=0).fit(encoded[0], train["label"]).score(encoded[1], test["label"])
    parties = [train[train["label"].isin(own)] for own in ([0], [1], [2, 3])]
    assert simulate(parties, label="label", test=test, model="forest", budget=0).accuracy > pooled - 0.02


@pytest.mark.parametrize("rows", [3, 20])
def test_a_tiny_party_does_not_drown_a_large_one(rows):
    parties = {"tiny": ring([0], rows=rows), "large": ring([1, 2, 3, 4], rows=1500)}
    model, test = simulate(parties, budget=0, holdout=0).model, ring([1, 2, 3, 4], rows=200, seed=1)
    assert model.score(test, test["label"]) > 0.88
    assert rows < 10 or (model.predict(ring([0], seed=1)) == "alpha").mean() > 0.6


@pytest.mark.parametrize("share", [1.0, 0.6])
def test_gaps_at_one_site_do_not_pass_for_accuracy(share):
    parties, fresh = three(rows=200, noise=0.45), ring(rows=300, seed=1, noise=0.45)
    blank = np.random.default_rng(0).random(400) < share
    gappy = parties | {"south": parties["south"].assign(c=parties["south"]["c"].mask(blank))}
    found, without = simulate(gappy, budget=0), simulate(parties, ignore="c", budget=0)
    assert found.model.score(fresh, fresh["label"]) > without.model.score(fresh, fresh["label"]) - 0.02
    assert found.accuracy < without.accuracy + 0.07


def test_probabilities_are_calibrated_and_agree_with_the_label():
    model = simulate(three(rows=500, noise=0.5), model="forest", budget=0).model
    test = ring(rows=1000, seed=1, noise=0.5)
    probabilities = model.predict_proba(test)
    np.testing.assert_allclose(model.predict_scores(test), probabilities, atol=1e-5)
    assert (model.classes_[probabilities.argmax(axis=1)] == model.predict(test)).all()
    assert probability_metrics(test["label"].to_numpy(), probabilities, list(model.classes_)).calibration_error < 0.04


@given(st.integers(0, 2**32))
def test_the_max_model_of_the_mixed_scores_is_the_mixture(seed):
    rng, classes = np.random.default_rng(seed), [np.array([0, 1]), np.array([1, 2]), np.array([1])]
    log_says = [rng.normal(0, 3, (5, len(known))).astype(np.float32) for known in classes]
    says = np.zeros((3, 5, 3))
    for party, known in enumerate(classes):
        says[party][:, known] = np.exp(log_says[party])
    formula = Scorer(Rows({"numbers": np.zeros((5, 1))}), Schema(classes=tuple("abc")), {}, None)
    combined = max_model(formula.shared_out(log_says, classes), classes)
    np.testing.assert_allclose(combined.scores, says.sum(axis=0) / says.sum(axis=(0, 2))[:, None], atol=1e-6)
    assert (combined.parties == says.argmax(axis=0)).all()


@pytest.mark.parametrize("strategy", ["paper", "tuned"])
def test_balanced_class_weights_find_a_rare_class(strategy):
    def table(rows, seed):
        rng = np.random.default_rng(seed)
        sick = rng.random(rows) < 0.03
        return pd.DataFrame(rng.normal(size=(rows, 2)) + 1.3 * sick[:, None], columns=["a", "b"]).assign(label=sick)

    test, recalls = table(5000, 2), []
    for weight in (None, "balanced"):
        model = simulate([table(3000, 0), table(3000, 1)], strategy=strategy, budget=0, class_weight=weight).model
        recalls.append(model.predict(test)[test["label"]].mean())
    assert recalls[0] < 0.4 < 0.7 < recalls[1]


def test_examples_mend_a_poor_gate_in_batches_and_never_replace_a_base():
    found = simulate(
        three(rows=150), tuning={"tree_rounds": 0, "steps": 8}, budget=13, test=ring(rows=200, seed=1), out="out"
    )
    assert found.accuracy > found.summary["curve"][1]["accuracy"] + 0.02
    for name in three():
        versions = entries(f"out/parties/{name}", "published")
        assert len({version["base"] for version in versions}) == 1
        assert {len(version["learned"]) for version in versions} <= {0, 3, 4}


def test_a_version_that_harms_is_dropped_and_the_run_stops_early(monkeypatch):
    def spoilt(self, gate, examples, rng):
        return type(gate)(gate.sources, [(-weights, bias + rng.random()) for weights, bias in gate.layers], gate.trees)

    monkeypatch.setattr(Trainer, "mended", spoilt)
    found = simulate(three(rows=300, noise=0.45), budget=59, test=ring(rows=100, seed=1, noise=0.45), out="out")
    proposals = [each for name in three() for each in entries(f"out/parties/{name}", "published") if each["learned"]]
    assert (found.summary["stop_reason"], len(proposals)) == ("no_progress", PATIENCE)
    assert found.summary["examples_sent"] == sum(len(each["learned"]) for each in proposals)
    assert len({point["accuracy"] for point in found.summary["curve"][1:]}) == 1


def test_no_sum_and_no_gate_rests_on_too_few_rows(monkeypatch):
    sums, sync = {}, Scheduler.sync

    def overheard(self, party, request):
        sums.setdefault(party, []).extend(request.report.sums if request.report else ())
        return sync(self, party, request)

    monkeypatch.setattr(Scheduler, "sync", overheard)
    simulate(three() | {"east": ring((2, 5), rows=4)}, budget=6, holdout=0, out="out")
    assert {party: bool(heard) for party, heard in sums.items()} == {"north": True, "south": True, "east": False}
    assert [model.gate is not None for model in Bundle.load(Path("out")).models] == [True, True, False]


@given(st.integers(0, 60), st.integers(5, 20))
def test_every_level_of_a_sketch_is_the_mean_of_enough_cells(present, least):
    """Each cell is another power of two, so a mean shows how many went into it."""
    cells = np.r_[2.0 ** np.arange(present), np.full(61 - present, np.nan)].astype(np.float32)
    (column,) = Sketch.of(Rows({"numbers": cells[:, None]}), Policy(min_summary_rows=least), 128).numbers
    assert len(column.levels) == present // least
    assert all(level >= 2.0 ** (n * least) * (2**least - 1) / least * 0.999 for n, level in enumerate(column.levels))


def test_a_row_is_sent_only_where_its_receiver_is_wrong_about_its_neighbours_too():
    y = np.r_[np.zeros(40, int), np.ones(40, int)]
    y[20] = 1  # a wrong label
    around = selection.Neighbourhoods(np.arange(80.0)[:, None], y, 10)
    each = np.arange(80)
    right = [np.ones(80, bool), y == 0, each != 60]  # the sender; a party without class 1; one with a lone error
    blamed = np.full(80, -1)
    blamed[[20, 60, 70]] = 1, 2, 1
    assert np.flatnonzero(selection.worth_sending(around, blamed, right, 0, 0.5)).tolist() == [70]


def test_the_row_that_mends_most_goes_first_and_its_neighbours_wait():
    rng = np.random.default_rng(0)
    rows = np.vstack([rng.normal(0, 0.05, (30, 2)), rng.normal(5, 0.05, (20, 2))])
    around, blamed = selection.Neighbourhoods(rows, np.zeros(50, int), 10), np.ones(50, int)
    first = selection.most_useful(around, np.ones(50, bool), blamed, np.zeros(0, int), rng)
    assert first < 30 <= selection.most_useful(around, np.arange(50) != first, blamed, np.array([first]), rng)
