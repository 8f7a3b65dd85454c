"""A model that came trained is tried first. One that is given wrongly stops the run, and no other does."""

import re
import tomllib

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import StandardScaler
from torch import nn

import hmr
from hmr_party.importers.evidence import Performance, is_clearly_better
from hmr_party.importers.freshness import freshness
from tests.support.brought import bring, digit_images, fitted, scores_of

X, Y = digit_images()


def mended(model, x, y, **settings):
    """Bring the model, and bring it again with the setting that the error prints."""
    with pytest.raises(hmr.InputError, match="came trained") as error:
        bring(model, x, y, **settings)
    remedy = tomllib.loads(re.search(r"`((expects|classes) = .*?)`", str(error.value))[1])
    return remedy, bring(model, x, y, **settings | remedy)


def small_network(classes=5):
    torch.manual_seed(0)
    layers = nn.Conv2d(1, 6, 3), nn.BatchNorm2d(6), nn.ReLU(), nn.Flatten(), nn.Linear(6 * 36, classes)
    return nn.Sequential(*layers)


@pytest.mark.parametrize("scaled", [X * 1.0, X / 127.5 - 1], ids=["bytes", "signed"])
def test_a_misread_module_is_not_trained_again_and_the_printed_setting_mends_it(scaled):
    module = fitted(small_network(), scaled[:, None], Y)
    _, brought = mended(module, X, Y)
    assert brought.learner.pretrained
    assert (brought.published().argmax(axis=1) == Y).mean() > 0.98


def test_normalising_by_the_images_own_mean_and_spread_is_found():
    pale = X // 8 + 200
    module = fitted(small_network(), (pale[:, None] - pale.mean()) / pale.std(), Y)
    remedy = mended(module, pale, Y)[0]["expects"]
    assert [*remedy["mean"], *remedy["std"]] == pytest.approx([pale.mean() / 255, pale.std() / 255], rel=1e-3)


def test_a_size_that_the_parties_would_shrink_is_tried():
    rng, y = np.random.default_rng(0), np.arange(60) % 2
    row, column = np.mgrid[:48, :48]
    x = (128 + 60 * np.sin(2.9 * np.array([row, column])[y] + rng.uniform(0, 6, (60, 1, 1)))).astype(np.uint8)
    torch.manual_seed(0)
    layers = nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 2)
    module = fitted(nn.Sequential(*layers), x[:, None] / 255, y, 40)
    remedy, brought = mended(module, x, y)
    assert remedy["expects"]["size"] == [48, 48]
    np.testing.assert_allclose(brought.published(), scores_of(module, x[:, None] / 255), atol=1e-4)
    with pytest.raises(hmr.InputError, match=re.escape("`image_size = [48, 48]` at every party")):
        bring(module, x, y, image_size=16, **remedy)


def clusters(rows, classes, seed=0):
    rng, y = np.random.default_rng(seed), np.arange(rows) % classes
    centres = np.random.default_rng(0).normal(0, 3, (classes, 6))
    return pd.DataFrame((centres[y] + rng.normal(size=(rows, 6))) * [9, 1, 30, 2, 5, 1] + 100).add_prefix("c"), y


@pytest.mark.parametrize(
    ("order", "rows"),
    [(sorted(map(str, range(12))), 36), ([*"0123457689", "10", "11"], 360)],
    ids=["as text", "two swapped"],
)
def test_outputs_in_another_order_are_found(order, rows):
    x, y = clusters(600, 12)
    model = LogisticRegression(max_iter=2000).fit(x - 100, [order.index(str(label)) for label in y])
    x, y = clusters(rows, 12, seed=1)
    assert mended(model, x - 100, y)[0] == {"classes": order}


def test_a_scaler_that_was_left_out_is_found_and_then_applied_in_the_graph():
    x, y = clusters(150, 3)
    model = LogisticRegression().fit(scaled := StandardScaler().fit_transform(x), y)
    np.testing.assert_allclose(mended(model, x, y)[1].published(), model.predict_proba(scaled), atol=0.01)


def test_no_mean_is_offered_for_publishing_if_a_column_has_too_few_cells():
    x, y = clusters(150, 3)
    x = np.c_[x, np.zeros(len(x))]
    model = LogisticRegression().fit(StandardScaler().fit_transform(x), y)
    x[3:, -1] = np.nan
    with pytest.raises(hmr.InputError, match="a StandardScaler") as caught:
        bring(model, x, y)
    assert "expects" not in str(caught.value)


def test_a_model_that_only_guesses_is_stopped_unless_its_owner_insists():
    x, y = clusters(600, 4)
    shuffled = np.random.default_rng(0).permutation(y)
    model = LogisticRegression(max_iter=2000).fit(x - 100, y)
    with pytest.raises(hmr.InputError, match=r"right on 2\d.\d% .* no better than guessing"):
        bring(model, x - 100, shuffled)
    assert "no better than guessing" in bring(model, x - 100, shuffled, trial="warn").trial.notes[0]


def test_a_party_of_one_class_may_bring_a_model_that_knows_more():
    module = fitted(small_network(), X[:, None] / 255, Y)
    brought = bring(module, X[Y == 3][:20], Y[Y == 3][:20], classes=list(range(5)))
    assert (brought.trial.notes, "right on 100.0% of 20" in brought.trial.outcome) == ([], True)


def test_to_favour_the_classes_that_a_party_has_is_no_gain():
    rng, y = np.random.default_rng(0), np.arange(2000) % 2
    scores = rng.normal(size=(2000, 5)) + 0.6 * np.eye(5)[y]
    favouring = Performance(scores + np.array([9, 9, 0, 0, 0]), y)
    assert favouring.accuracy > Performance(scores, y).accuracy + 0.25
    assert not is_clearly_better(favouring, Performance(scores, y), 0)


def test_the_auc_is_the_usual_one():
    rng = np.random.default_rng(0)
    y, score = rng.integers(2, size=50), rng.random(50).round(1)
    assert Performance(np.c_[1 - score, score], y).auc == pytest.approx(roc_auc_score(y, score))


@pytest.mark.parametrize("rows", [20, 100, 400, 5000])
@pytest.mark.parametrize(("trained_at", "seen_at"), [(0.05, 0.05), (0.5, 0.05), (0.05, 0.5), (0.5, 0.5)])
def test_a_weak_model_of_a_rare_outcome_is_not_stopped(rows, trained_at, seen_at):
    """Its AUC is 0.65. The outcome's rate in its training may differ from that in the party's rows."""
    rng, stopped = np.random.default_rng(0), 0
    for _ in range(100):
        y = (rng.random(rows) < seen_at).astype(int)
        risk = expit(0.545 * (rng.normal(size=rows) + 0.545 * (y - 0.5)) + np.log(trained_at / (1 - trained_at)))
        given, swapped = Performance(np.c_[1 - risk, risk], y), Performance(np.c_[risk, 1 - risk], y)
        stopped += given.is_near_chance or is_clearly_better(swapped, given, np.log(2))
    assert stopped == 0


def glorot(layer):
    if isinstance(layer, nn.Linear | nn.Conv2d):
        nn.init.xavier_normal_(layer.weight)


def he_with_zero_biases(layer):
    if isinstance(layer, nn.Linear | nn.Conv2d):
        nn.init.kaiming_normal_(layer.weight)
        nn.init.zeros_(layer.bias)


@pytest.mark.parametrize("start", [lambda layer: None, glorot, he_with_zero_biases])
def test_fresh_weights_are_told_from_trained_ones(start):
    module = small_network().apply(start)
    assert freshness(module).of_output
    assert not freshness(fitted(module, X[:, None] / 255, Y, steps=10)).of_output


def test_a_factory_that_loads_trained_weights_is_not_trained_again():
    module = fitted(small_network(), X[:, None] / 255, Y)
    brought = bring(lambda shape, classes: module, X, Y)
    np.testing.assert_allclose(brought.published(), scores_of(module, X[:, None] / 255), atol=1e-4)


def test_a_pretrained_network_with_a_new_last_layer_is_trained_and_its_owner_is_told():
    module = fitted(small_network(), X[:, None] / 255, Y)
    module[-1] = nn.Linear(6 * 36, 5)
    brought = bring(module, X, Y, options={"epochs": 8, "augment": False})
    assert (brought.published().argmax(axis=1) == Y).mean() > 0.9
    assert "is trained on this party's rows, since its last layer" in brought.trial.notes[0]


def test_a_module_whose_weights_could_be_either_is_stopped():
    module = small_network()
    for weights in module.parameters():
        nn.init.uniform_(weights, -3, 3)
    with pytest.raises(hmr.InputError, match="set `trained = false`"):
        bring(module, X, Y)
