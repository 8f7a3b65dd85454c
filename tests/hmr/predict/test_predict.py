"""Probabilities, thresholds, and the figures of `hmr evaluate`."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from hmr import InputError
from hmr.predict.decision import Decision
from hmr.predict.metrics import Confusion, StreamedMetrics, probability_metrics
from hmr_common.storage.safe_csv import write_columns, write_rows
from tests.support.data import CLASSES, ring, write
from tests.support.processes import command, invoke


@pytest.fixture
def model(paper_run):
    return paper_run.model


@pytest.fixture
def new(model, monkeypatch):
    monkeypatch.setattr("hmr.predict.combiner._SCORES_AT_ONCE", 1000)  # several batches of scores for one of rows
    model.save("m.hmr")
    frame = ring(seed=2).assign(**{f"probability {CLASSES[0]}": range(240)})
    write({"new": frame})
    return frame


def output(*arguments):
    return invoke(*arguments).stdout


def test_probabilities_are_those_of_predict_proba(model, new):
    taken = f"probability {CLASSES[0]}"
    found = pd.read_csv(io.StringIO(output("predict", "m.hmr", "new.csv", "--probabilities", "--keep", taken)))
    assert list(found)[3:] == [*(f"probability {label}" for label in model.classes_), f"input {taken}"]
    np.testing.assert_allclose(found.iloc[:, 3:-1], model.predict_proba(new), atol=2e-6)
    assert found[f"input {taken}"].tolist() == list(range(240))


def test_label_score_and_party_follow_a_threshold(model, new):
    rare, threshold = model.classes_[0], {model.classes_[0]: 0.1}
    labels = model.predict(new, threshold=threshold)
    assert ((labels == rare) == (model.predict_proba(new)[:, 0] >= 0.1)).all()
    assert (labels != model.predict(new)).any()
    found = pd.read_csv(io.StringIO(output("predict", "m.hmr", "new.csv", f"--threshold={rare}=0.1")))
    assert found["label"].tolist() == list(labels)
    scores = model.predict_scores(new)[np.arange(240), np.searchsorted(model.classes_, labels)]
    np.testing.assert_allclose(found["score"], scores, atol=2e-6)
    owners = [["north", "south", "east"][CLASSES.index(label) % 3] for label in labels]
    assert found["party"].tolist() == list(model.predict_party(new, threshold=threshold)) == owners


@pytest.mark.parametrize(
    ("thresholds", "chosen"),
    [
        ({}, 0),
        ({0: 0.8}, 1),
        ({0: 0.7}, 0),
        ({2: 0.1}, 2),
        ({2: 0.11}, 0),
        ({0: 0.5, 1: 0.1, 2: 0.06}, 1),
        ({0: 1, 1: 0.5, 2: 0.11}, 2),
        ({2: 0}, 2),
    ],
)
def test_the_rule_of_thresholds(model, thresholds, chosen):
    schema = model._combiner.schema
    decision = Decision(schema, {schema.classes[number]: value for number, value in thresholds.items()})
    assert decision.columns(np.float32([[0.7, 0.2, 0.1]]), np.arange(3)).tolist() == [chosen]


@pytest.mark.parametrize(
    ("threshold", "message"),
    [
        ({"absent": 0.5}, "'absent', which the model does not know. Its classes are"),
        ({CLASSES[0]: 20}, "from 0 to 1"),
        ({CLASSES[0]: "high"}, "from 0 to 1"),
        ({CLASSES[0]: float("nan")}, "from 0 to 1"),
        ({CLASSES[0]: 0.1, f" {CLASSES[0]}": 0.2}, "two thresholds"),
        (0.5, "needs its class"),
    ],
)
def test_a_bad_threshold_is_refused(model, threshold, message):
    with pytest.raises(InputError, match=message):
        model.predict(ring(), threshold=threshold)


def test_evaluate_agrees_with_scikit_learn(model, new):
    threshold, option = {CLASSES[0]: 0.1}, f"--threshold={CLASSES[0]}=0.1"
    found = json.loads(output("evaluate", "m.hmr", "new.csv", "--json", option))
    true, chances, labels = new["label"], model.predict_proba(new), model.predict(new, threshold=threshold)
    assert found["accuracy"] == model.score(new, true, threshold=threshold) != model.score(new, true)
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(true, chances, multi_class="ovr"), abs=1e-4)
    assert found["log_loss"] == pytest.approx(metrics.log_loss(true, chances), abs=1e-4)
    precisions = metrics.precision_score(true, labels, average=None, zero_division=0)
    assert [each["precision"] or 0 for each in found["classes"]] == pytest.approx(precisions)
    shown = command("evaluate", "m.hmr", "new.csv", option).stdout
    assert f"AUC: {found['auc']:.3f}" in shown and f"Log loss: {found['log_loss']:.3f}" in shown
    assert f"{precisions[0]:.1%}" in shown


def test_quality_by_hand():
    chances = np.array([[0.9, 0.1], [0.62, 0.38], [0.62, 0.38], [0.25, 0.75]])
    assert vars(probability_metrics(np.array(list("aabb")), chances, "ab")) == pytest.approx(
        {
            "log_loss": -np.log([0.9, 0.62, 0.38, 0.75]).mean(),
            "auc": 3.5 / 4,
            "calibration_error": (0.1 + 2 * 0.12 + 0.25) / 4,
        }
    )
    unknown = vars(probability_metrics(np.array(["c"]), chances[:1], "ab"))
    assert unknown == pytest.approx({"log_loss": -np.log(1e-6), "auc": None, "calibration_error": 0.9})
    assert [each.precision for each in Confusion().add("aab", "aaa").classes()] == [2 / 3, None]


def test_a_long_stream_is_binned_and_keeps_its_figures():
    rng = np.random.default_rng(0)
    risk = rng.beta(0.2, 10, 20_000)
    true, chances = np.where(rng.random(len(risk)) < risk, "b", "a"), np.c_[1 - risk, risk]
    stream = StreamedMetrics("ab", exact_cells=5000)
    for start in range(0, len(risk), 1000):
        stream.add(true[start : start + 1000], chances[start : start + 1000])
    assert not stream._held
    assert vars(stream.metrics()) == pytest.approx(vars(probability_metrics(true, chances, "ab")), abs=1e-4)


def test_columns_are_written_as_safely_as_rows():
    columns = [["=1+1", "a\rb", 'c,"d"', "", "-3", "=1+1"], [0.5, 1e-06, 1.0, 0.0, 0.123456, 0.5]]
    write_columns(by_column := io.StringIO(), columns)
    write_rows(by_row := io.StringIO(), zip(*columns, strict=True))
    assert by_column.getvalue() == by_row.getvalue()
    assert by_column.getvalue().startswith('\'=1+1,0.5\n"a\nb",1e-06\n')
