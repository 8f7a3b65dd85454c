import runpy
import warnings
import zipfile
from pathlib import Path

import joblib
import numpy as np
import pytest
import torch
from lightgbm import LGBMClassifier
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from xgboost import XGBClassifier

import hmr
from hmr.audit import audit
from hmr.local import runner
from hmr.local.in_process import InProcess
from hmr_party.models import leak_scan
from tests.support.data import ROOT, own_entry, ring, simulate, stripes, three

FEATURES = ["a", "b", "c"]
SMALL_GATES = {"steps": 150, "tree_rounds": 0}  # these tests are about bases


def with_north(model, data=None, run=None, **settings):
    parties = three()
    parties["north"] = hmr.Party(parties["north"] if data is None else data, model=model, **settings)
    found = simulate(parties, **{"budget": 6, "test": ring(seed=9), "tuning": SMALL_GATES} | (run or {}))
    return found, found.summary["parties"][0]


def fitted(model, data=None):
    data = three()["north"] if data is None else data
    return model.fit(data.drop(columns="label"), data["label"])


@pytest.mark.parametrize(
    "model",
    [
        RandomForestClassifier(10),
        HistGradientBoostingClassifier(max_iter=10, min_samples_leaf=3),
        make_pipeline(StandardScaler(), LogisticRegression()),
        XGBClassifier(n_estimators=10, n_jobs=1),
        LGBMClassifier(n_estimators=10, min_child_samples=3, n_jobs=1, verbose=-1),
    ],
    ids=lambda model: type(model).__name__,
)
def test_an_untrained_estimator_is_trained_calibrated_and_exported_as_itself(model):
    found, north = with_north(model, run={"strategy": "paper", "budget": 24})
    assert north["stand_in_agreement"] is None
    assert north["own"]["accuracy"] > 0.9
    assert north["rows_received"] > 0
    # North alone has classes 0 and 3. Uncalibrated, their scores add up to 1 on any row.
    own, foreign = (found.model.predict_scores(ring(c, seed=9))[:, [0, 3]].sum(axis=1) for c in ((0, 3), (1, 2, 4, 5)))
    assert foreign.mean() < min(0.95, own.mean())


def test_a_trained_model_is_not_trained_again():
    backwards = three()["north"].assign(label=lambda frame: frame["label"][::-1].to_numpy())
    joblib.dump(fitted(LogisticRegression(), backwards), "model.joblib")
    with pytest.raises(hmr.InputError, match="came trained, and is right on 0"):
        with_north("model.joblib")
    assert with_north("model.joblib", trial="warn")[1]["own"]["accuracy"] < 0.1
    assert with_north("model.joblib", trained=False)[1]["own"]["accuracy"] > 0.9


@pytest.mark.parametrize(
    "make",
    [
        SVC,
        KNeighborsClassifier,
        RidgeClassifier,
        lambda: fitted(make_pipeline(StandardScaler(), KNeighborsClassifier())),
    ],
)
def test_a_model_that_holds_rows_or_has_no_export_is_published_as_a_stand_in(make):
    found, north = with_north(make())
    assert north["stand_in_agreement"] > 0.9
    assert north["model"].endswith("(stand-in)")
    assert found.accuracy > 0.7


def test_rows_in_a_model_need_the_owners_consent_and_are_logged_as_disclosed():
    run = {"out": "out", "budget": 0}
    _, north = with_north(fitted(KNeighborsClassifier()), run=run, policy={"rows_in_model": True})
    assert (north["stand_in_agreement"], north["rows_in_model"], north["rows_sent"]) == (None, 80, 80)
    assert {party.name: party.rows_disclosed for party in audit([Path("out")]).parties}["north"] == 80
    with pytest.raises(hmr.InputError, match="does not let all of them leave"):
        with_north(fitted(KNeighborsClassifier()), policy={"rows_in_model": True, "max_rows": 10})


@pytest.mark.parametrize("rare", [False, True])
def test_a_pipeline_over_text_is_exported_unless_it_names_a_rare_category(rare):
    parties = {name: frame.assign(ward=["east wing", "west wing"] * 40) for name, frame in three().items()}
    parties["north"].loc[0, "ward"] = "the mayor's suite" if rare else "east wing"
    columns = make_column_transformer((StandardScaler(), FEATURES), (OneHotEncoder(handle_unknown="ignore"), ["ward"]))
    pipeline = fitted(make_pipeline(columns, LogisticRegression()), parties["north"])
    found = simulate(parties, model=[pipeline, "logistic", "logistic"], budget=2, out="out", tuning=SMALL_GATES)
    assert (found.summary["parties"][0]["stand_in_agreement"] is not None) == rare
    with zipfile.ZipFile("out/model.hmr") as archive:
        assert not any(b"mayor" in archive.read(name) for name in archive.namelist())


def test_a_rare_category_is_not_published_when_its_row_is_held_back():
    parties = {name: frame.assign(ward="east wing") for name, frame in three(rows=200).items()}
    parties["north"].loc[0, "ward"] = "the mayor's suite"
    columns = make_column_transformer((StandardScaler(), FEATURES), (OneHotEncoder(handle_unknown="ignore"), ["ward"]))
    pipeline = fitted(make_pipeline(columns, LogisticRegression()), parties["north"])
    found = simulate(parties, model=[pipeline, "logistic", "logistic"], strategy="paper", budget=0, holdout=0.9)
    assert found.summary["parties"][0]["model"].endswith("(stand-in)")


def test_what_cannot_be_retrained_is_refused_under_paper():
    class Rule:
        classes_ = ("alpha", "delta")

        def predict_proba(self, x):
            return np.c_[x["a"] > 0, x["a"] <= 0]

    with pytest.raises(hmr.InputError, match=r"cannot be retrained.*tuned"):
        with_north(Rule(), run={"strategy": "paper"})


def test_a_model_with_other_classes_or_columns_says_what_to_do():
    with pytest.raises(hmr.InputError, match="`classes`"):
        with_north(fitted(LogisticRegression(), three()["south"]))
    with pytest.raises(hmr.InputError, match="the model reads 'c'"):
        with_north(fitted(LogisticRegression()), ignore="c")


@pytest.mark.parametrize("ending", ["logits", "softmax", "one logit"])
def test_a_trained_module_is_recognised_and_gains_a_reserved_unit(ending):
    layer = torch.nn.Linear(3, 1 if ending == "one logit" else 2)
    layer.weight.data, layer.bias.data = (
        torch.tensor([[4.0, 0, 0], [-4, 0, 0]])[-layer.out_features :],
        0 * layer.bias.data,
    )
    module = torch.nn.Sequential(layer, *[torch.nn.Softmax(1)] * (ending == "softmax"))
    with pytest.warns(UserWarning, match="came trained"):
        hmr.run(
            three(), model=[module, "linear", "linear"], strategy="paper", budget=6, transport="in-process", out="out"
        )
    north = own_entry("north")
    assert (north["own"]["accuracy"], north["stand_in_agreement"]) == (1, None)
    assert north["rows_received"] > 0


def test_an_untrained_module_that_calls_view_is_trained_on_images():
    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.convolution, self.dense = torch.nn.Conv2d(1, 4, 3), torch.nn.Linear(400, 2)

        def forward(self, x):
            return self.dense(self.convolution(x).relu().view(x.size(0), -1))

    parties = [stripes((0, 3)), stripes((1, 2))]
    found = simulate(parties, model=Net(), options={"epochs": 15}, budget=9, test=stripes(range(4), seed=1))
    assert [party["stand_in_agreement"] for party in found.summary["parties"]] == [None, None]
    assert found.accuracy > 0.9


def test_the_scan_finds_a_row_in_any_layout_and_nothing_in_ordinary_weights():
    rng = np.random.default_rng(0)
    rows, weights = rng.normal(size=(500, 6)), rng.normal(size=(40, 6))
    planted = np.vstack([weights, rows[77] * (1 + 1e-7)])
    assert all(leak_scan.Stored([form]).holds_any(rows) for form in (planted, planted.T, planted.ravel()))
    assert not leak_scan.Stored([weights]).holds_any(rows)
    assert not leak_scan.Stored([np.eye(3)]).holds_any(np.array([[1, 1e-9, 0]]))  # a confident score is no row


@pytest.mark.parametrize("example", sorted(path.name for path in (ROOT / "examples").glob("own_*.py")))
def test_the_example_runs(example, monkeypatch, capsys):
    """With its parties in this process, which saves starting them. test_smoke.py sends models to real ones."""
    monkeypatch.setattr(runner, "Cluster", InProcess)
    monkeypatch.syspath_prepend(ROOT / "examples")
    with warnings.catch_warnings(action="ignore"):
        runpy.run_path(str(ROOT / "examples" / example), run_name="__main__")
    assert float(capsys.readouterr().out.split("accuracy ")[1].split("%")[0]) > 80
