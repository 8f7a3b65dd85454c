import json
import pickle
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.inspection import partial_dependence, permutation_importance

import hmr
from tests.support.data import CLASSES, ring, simulate, stripes, three
from tests.support.processes import command


@pytest.mark.parametrize(
    "labels",
    [CLASSES, [10, 2, 33, 4, 5, 6], ["10", "2", "33", "4", "5", "6"], [0.5, 1.5, 2, 3, 4, 5], [True, False] * 3],
)
def test_labels_of_any_type_come_back_as_they_were(labels):
    def arrays(frame):
        return frame[["a", "b", "c"]].to_numpy(), np.array(labels)[[CLASSES.index(label) for label in frame["label"]]]

    x, y = arrays(ring(seed=1))
    model = simulate([arrays(frame) for frame in three().values()], budget=40, test=(x, y)).model
    assert list(model.classes_) == list(np.unique(y))
    assert (model.predict(x) == y).mean() > 0.7


def test_the_model_works_with_scikit_learns_metrics(ring_run):
    model, test = pickle.loads(pickle.dumps(ring_run.model)), ring(seed=1)
    probabilities, scores = model.predict_proba(test), model.predict_scores(test)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert (model.classes_[scores.argmax(axis=1)] == model.predict(test)).all()
    assert metrics.roc_auc_score(test["label"], probabilities, multi_class="ovr") > 0.95
    assert metrics.get_scorer("balanced_accuracy")(model, test, test["label"]) > 0.75
    assert metrics.get_scorer("neg_log_loss")(model, test, test["label"]) > -1
    assert set(model.predict_party(test)[model.predict(test) == "alpha"]) == {"north"}
    unsure = [label is None for label in model.predict(test, abstain_below=0.6)]
    assert unsure == list(scores.max(axis=1) < 0.6)
    assert 0 < sum(unsure) < len(test)
    assert model.predict(test[:0]).shape == (0,)


@pytest.mark.parametrize("strategy", ["paper", "tuned"])
def test_the_export_gives_the_same_predictions_under_plain_onnxruntime(strategy):
    def messy(frame):
        return frame.assign(ward=np.resize(["East", "west", ""], len(frame)), c=frame["c"].mask(frame.index % 7 == 0))

    parties = {name: messy(frame) for name, frame in three().items()}
    model = simulate(
        parties, label="label", model=["forest", "svm", "mlp"], strategy=strategy, budget=6, out="out"
    ).model
    command("export", "out/model.hmr", "--onnx", "m.onnx")
    session, test = onnxruntime.InferenceSession("m.onnx"), messy(ring(seed=1))
    metadata = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    inputs = {
        "numbers": test[metadata["numbers"]].to_numpy("float32"),
        "texts": test[metadata["texts"]].to_numpy(object),
    }
    labels, scores, deciding = session.run(None, inputs)
    assert (metadata["classes"], list(labels), list(deciding)) == (
        CLASSES,
        list(model.predict(test)),
        list(model.predict_party(test)),
    )
    np.testing.assert_allclose(scores, model.predict_scores(test), atol=1e-5)


def test_an_image_model_exports_too():
    model = simulate([stripes((0, 3)), stripes((1, 2))], model="cnn", options={"epochs": 3}, budget=3).model
    model.export_onnx("m.onnx")
    x, _ = stripes(range(4), seed=1)
    scores = onnxruntime.InferenceSession("m.onnx").run(["scores"], {"pixels": x[..., None]})[0]
    np.testing.assert_allclose(scores, model.predict_scores(x), atol=1e-5)


def test_without_out_nothing_stays_on_disk():
    assert "iframe" in simulate(budget=0)._repr_html_()
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("parties", "message"),
    [
        (ring(), "a list or a dict"),
        ([(np.ones((3, 2)), [1, 2])], "3 rows and 2 labels"),
        ([[1, 2]], "two-dimensional"),
        ({"../up": ring()}, "cannot name a party"),
        ([pd.DataFrame()], "no rows"),
    ],
    ids=range(5),
)
def test_wrong_arguments_are_named(parties, message):
    with pytest.raises(hmr.InputError, match=message):
        hmr.run(parties, transport="in-process")


def test_scikit_learn_takes_the_model_as_a_frozen_estimator():
    def with_ward(frame):
        return frame.assign(ward=np.resize(["east", "west"], len(frame)))

    parties, test = {name: with_ward(frame) for name, frame in three().items()}, with_ward(ring(seed=1))
    model = simulate(parties, label="label", budget=0, tuning={"steps": 100, "tree_rounds": 0}).model
    x, y = test[model.feature_names_in_].astype({"a": float}), test["label"]
    assert clone(model).fit(x[:3], y[:3]) is model
    a, b, noise, ward = permutation_importance(model, x, y, n_repeats=2, random_state=0).importances_mean
    assert min(a, b) > 0.2 > 0.1 > max(noise, ward)
    alpha = partial_dependence(model, x, ["a"], grid_resolution=3)["average"][0]
    assert alpha[0] < alpha[1] < alpha[2]
    assert CalibratedClassifierCV(model, ensemble=False).fit(x, y).score(x, y) > model.score(x, y) - 0.1
