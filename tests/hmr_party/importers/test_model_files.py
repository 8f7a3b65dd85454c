"""XGBoost's own files, and ONNX files with a single output."""

from pathlib import Path

import numpy as np
import onnx
import pytest
import xgboost
from onnx import TensorProto, helper, numpy_helper
from scipy.special import expit

import hmr
from hmr_common.graphs.runtime import LocalRuntime
from hmr_common.rows import Labelled, Rows
from hmr_common.schema import Column, Schema
from hmr_common.settings import PartySettings
from hmr_party.importers.catalogue import load_model, make_learner
from hmr_party.learners.base import Setup
from hmr_party.models.export import export_base
from tests.support.patients import patients, run, strangers, taught, with_categories

LABELS = ["well", "ill", "critical"]  # not in sorted order


def loaded(file, **settings):
    settings = PartySettings(name="p", data=Path(), model=file, **settings)
    return load_model(settings, "forest"), settings


@pytest.mark.parametrize(("file", "classes"), [("model.json", 2), ("model.ubj", 3)])
def test_an_xgboost_file_is_published_as_itself_and_learns(file, classes):
    x, y = patients(classes=classes)
    read = with_categories(x)[["ward", "body mass", "dose"]]
    model = xgboost.XGBClassifier(n_estimators=5, n_jobs=1, enable_categorical=True).fit(read, y)
    (model if classes == 2 else model.get_booster()).save_model(file)
    labels = LABELS[:classes]
    y = y.map(dict(enumerate(labels)))
    party, published, notes = run(file, x, y, file=True, classes=labels)
    assert (party["model"], notes) == ("XGBClassifier", [])
    expected = model.predict_proba(read)[:, np.argsort(labels)]
    np.testing.assert_allclose(published.predict_scores(x), expected, atol=1e-4)
    assert taught(loaded(file)[0], x, y, strangers(), classes=labels).notes == []
    with pytest.raises(hmr.InputError, match="in order, under `classes`"):
        run(file, x, y)


def test_a_file_that_is_no_xgboost_classifier_is_refused():
    x, y = patients()
    xgboost.train({"nthread": 1}, xgboost.DMatrix(x[["dose"]], y), 2).save_model("regression.json")
    with pytest.raises(hmr.InputError, match="'reg:squarederror', which gives no probabilities"):
        loaded("regression.json")
    Path("other.json").write_text('{"trees": []}')
    with pytest.raises(hmr.InputError, match="not a classifier that XGBoost's `save_model` wrote"):
        loaded("other.json")
    with pytest.raises(hmr.InputError, match="there is no model file"):
        loaded("absent.ubj")


def one_output(last, squeezed, batch="rows"):
    """The logit of the second class is twice the only input."""
    nodes = [helper.make_node("MatMul", ["x", "w"], ["logit"]), helper.make_node(last, ["logit"], ["score"])]
    nodes.append(helper.make_node("Squeeze" if squeezed else "Identity", ["score"], ["y"]))
    graph = helper.make_graph(
        nodes,
        "net",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [batch, 1])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(np.array([[2]], np.float32), "w")],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9), "net.onnx")


def onnx_learner(own, classes):
    model, settings = loaded("net.onnx", classes=classes)
    schema = Schema(classes=("ill", "well"), columns=(Column(name="x", type="number"),))
    learner = make_learner(model, Setup(schema, schema.classes, settings))
    learner.train(own, np.random.default_rng(0))
    return learner


X = np.r_[np.linspace(0.1, 0.4, 30), np.linspace(-3, 3, 30)].astype(np.float32)  # the first logits lie in 0..1
OWN = Labelled(Rows({"numbers": X[:, None]}), (X < 0).astype(int))


@pytest.mark.parametrize("last", ["Sigmoid", "Identity"])
@pytest.mark.parametrize(("squeezed", "batch"), [(False, "rows"), (True, "rows"), (True, 1)])
def test_a_single_onnx_output_is_the_probability_or_logit_of_the_second_class(last, squeezed, batch):
    one_output(last, squeezed, batch)
    learner = onnx_learner(OWN, ["well", "ill"])
    base = export_base(learner, OWN, OWN.rows, False, np.random.default_rng(0))
    assert base.fields["agreement"] is None
    expected = np.c_[expit(2 * X), expit(-2 * X)]
    np.testing.assert_allclose(learner.scores(OWN.rows), expected, atol=1e-5)
    np.testing.assert_allclose(LocalRuntime().run("", {"": base.content}, OWN.rows).scores, expected, atol=1e-5)


def test_a_single_onnx_output_cannot_serve_three_classes():
    one_output("Sigmoid", squeezed=False)
    with pytest.raises(hmr.InputError, match=r"each of the 3 `classes`.*needs two labels"):
        onnx_learner(OWN, LABELS)


def test_classes_in_the_wrong_order_are_noticed():
    x, y = patients(classes=2)
    xgboost.XGBClassifier(n_estimators=5, n_jobs=1).fit(x[["body mass", "dose"]], y).save_model("model.json")
    with pytest.raises(hmr.InputError, match=r'It is right on 8.* with `classes = \["0", "1"\]`'):
        run("model.json", x, y, file=True, classes=[1, 0])
