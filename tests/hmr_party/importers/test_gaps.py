"""A user's model scores any row that the reader accepts."""

from pathlib import Path

import numpy as np
import pytest
import torch
from fastapi.testclient import TestClient
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, PolynomialFeatures
from torch import nn

import hmr
from hmr.serving.app import Rules, make_app
from hmr.serving.served import Choices, ModelFile
from hmr_common.rows import NUMBERS, Rows
from hmr_common.settings import Reading
from tests.support.brought import bring, fitted, scores_of
from tests.support.patients import patients

TABLE, Y = patients(gaps=False)
X = TABLE[["dose", "body mass", "smoker"]]


def logistic():
    model = LogisticRegression().fit(X, Y)
    return model, model.predict_proba


def onnx_file():
    model = LogisticRegression().fit(X.to_numpy(float), Y)
    Path("model.onnx").write_bytes(to_onnx(model, X.to_numpy("float32")).SerializeToString())
    return "model.onnx", lambda x: model.predict_proba(x.to_numpy(float))


def module():
    torch.manual_seed(0)
    network = fitted(
        nn.Sequential(nn.Linear(3, 8), nn.ReLU(), nn.Linear(8, 2)), X.to_numpy(float), Y.to_numpy(copy=True)
    )
    return network, lambda x: scores_of(network, x.to_numpy(float))


@pytest.mark.parametrize("make", [logistic, onnx_file, module])
def test_gaps_are_filled_with_the_rounded_mean_or_the_commonest_category(make):
    model, outside = make()
    gappy = X.astype({"smoker": "boolean"}).mask(np.arange(len(X))[:, None] % 10 == np.arange(3))
    brought = bring(model, gappy, Y, classes=[0, 1])
    fills = brought.learner.view.fills
    assert 0 < abs(fills["dose"] - gappy["dose"].mean()) < gappy["dose"].std() / 7
    expected = outside(gappy.astype(float).fillna({**fills, "smoker": float(gappy["smoker"].mode()[0])}))
    np.testing.assert_allclose(brought.published(), expected, atol=1e-4)
    np.testing.assert_allclose(brought.learner.scores(brought.own.rows), expected, atol=1e-4)
    assert ["takes no gaps in 'dose', 'body mass', 'smoker'" in note for note in brought.trial.notes] == [True]


def test_only_the_columns_that_need_it_are_filled():
    branches = (SimpleImputer(), ["dose"]), (OneHotEncoder(), ["ward", "visits"]), ("passthrough", ["body mass"])
    pipeline = make_pipeline(make_column_transformer(*branches), LogisticRegression()).fit(TABLE, Y)
    assert list(bring(pipeline, TABLE, Y).learner.view.fills) == ["body mass"]
    assert bring(HistGradientBoostingClassifier(max_iter=5).fit(X, Y), X, Y).trial.notes == []


def test_a_fill_rests_on_no_row_that_the_policy_keeps_home():
    x = X[["dose", "body mass"]].assign(dose=X["dose"] + 1000 * Y)
    party = hmr.Party(x, Y, model=LogisticRegression().fit(x, Y), policy={"never_classes": [1]})
    with pytest.warns(UserWarning):
        model = hmr.run({"own": party}, strategy="paper", budget=0, holdout=0, transport="in-process").model
    # With the mean of all the rows, which is about 500, this row would be in doubt.
    assert model.predict_scores(x[:1].assign(dose=np.nan))[0, 0] > 0.9999
    assert bring(LogisticRegression().fit(x, Y), x[:8], Y[:8]).learner.view.fills == {"dose": 0, "body mass": 0}


class Embedded(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(4, 1)

    def forward(self, x):
        return (self.table(x[:, 0].long()) + x[:, 1:]) * torch.tensor([-1.0, 1.0])


@pytest.mark.parametrize(
    "model", [GaussianNB(), make_pipeline(PolynomialFeatures(3), LogisticRegression()), Embedded()]
)
def test_huge_numbers_and_new_codes_get_scores(model):
    x = TABLE[["visits", "body mass"]]
    is_module = isinstance(model, nn.Module)
    model = fitted(model, x.to_numpy(float), Y.to_numpy(copy=True)) if is_module else model.fit(x, Y)
    odd = Rows({NUMBERS: np.array([[3e38, -3e38], [77, 0], [np.nan, 1e20]], np.float32)})
    scores = bring(model, x, Y, trained=True).published(odd)
    assert ((scores >= 0) & (scores <= 1)).all()


def test_the_server_starts_and_answers_a_row_with_a_gap():
    with pytest.warns(UserWarning, match="takes no gaps"):
        hmr.run({"own": hmr.Party(X, Y, model=logistic()[0])}, out="out", holdout=0, transport="in-process")
    client = TestClient(make_app(ModelFile(Path("out/model.hmr"), Choices(Reading(), {}, 0)), Rules()))
    answer = client.post("/predict", json={"rows": [{"dose": None, "body mass": 3, "smoker": None}]})
    assert answer.json()["predictions"][0]["label"] == "1"
