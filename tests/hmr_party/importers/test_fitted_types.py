"""A user's model gets the types that it was fitted on, and is published as itself."""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder
from xgboost import XGBClassifier

import hmr
from hmr_common.graphs.runtime import LocalRuntime
from hmr_common.kinds.reading import queries
from hmr_common.settings import Reading
from hmr_party.importers import stand_in
from tests.support.brought import fitted
from tests.support.patients import assert_published_as_itself, patients, pipeline, run, with_categories


@pytest.mark.parametrize(("gaps", "file"), [(False, False), (True, False), (True, True)])
def test_a_pipeline_over_mixed_types(gaps, file):
    assert_published_as_itself(pipeline(LogisticRegression()), *patients(gaps=gaps), patients(seed=1)[0], file=file)


@pytest.mark.parametrize(
    "model",
    [
        pipeline(LogisticRegression(), OrdinalEncoder()),
        pipeline(XGBClassifier(n_estimators=8, n_jobs=1), sparse_threshold=1),
        make_pipeline(
            make_column_transformer((OneHotEncoder(), ["ward", "grade"]), ("passthrough", ["smoker"])),
            LogisticRegression(),
        ),
    ],
    ids=["ordinal", "sparse", "gaps as a category"],
)
def test_other_pipelines(model):
    assert_published_as_itself(model, *patients(), patients(seed=1)[0])


def test_a_forest_over_gaps_flags_and_large_numbers():
    x, y = patients()
    x = x[["dose", "smoker"]].assign(stamp=1_700_000_000 + 1024 * x["visits"])
    assert_published_as_itself(RandomForestClassifier(5, random_state=0), x, y, x)


BOOSTERS = {
    "scikit-learn": lambda: HistGradientBoostingClassifier(max_iter=8),
    "xgboost": lambda: XGBClassifier(n_estimators=8, n_jobs=1, enable_categorical=True),
    "lightgbm": lambda: LGBMClassifier(n_estimators=8, n_jobs=1, verbose=-1, min_data_per_group=5, cat_smooth=1),
}


@pytest.mark.parametrize(("classes", "file"), [(2, False), (3, True)])
@pytest.mark.parametrize("name", BOOSTERS)
def test_boosted_trees_with_gaps_and_categories(name, classes, file):
    x, y = patients(600, classes=classes)
    new = with_categories(patients(seed=1, classes=classes)[0])
    new.loc[:20, ["body mass", "grade"]] = np.nan  # where training had no gap
    assert_published_as_itself(BOOSTERS[name](), with_categories(x), y, pd.concat([with_categories(x), new]), file=file)


@pytest.mark.parametrize("name", BOOSTERS)
def test_boosted_trees_learn_from_examples_with_new_categories(name):
    (x, y), (other, labels) = patients(), patients(seed=1)
    x, other = with_categories(x), other.assign(ward="annex", dose=other["dose"] + 3)
    parties = [hmr.Party(x, y, model=BOOSTERS[name]().fit(x, y)), hmr.Party(other, labels + 2, model="logistic")]
    with warnings.catch_warnings(action="ignore"):
        own = hmr.run(parties, strategy="paper", budget=2, threads=1, transport="in-process").summary["parties"][0]
    assert own["rows_received"] > 0
    assert own["stand_in_agreement"] is None


def test_a_category_that_the_encoder_merges_is_not_named():
    x, y = patients()
    x.loc[0, "ward"] = "the mayor's suite"
    encoder = OneHotEncoder(min_frequency=5)
    party, published, _ = run(pipeline(LogisticRegression(), encoder).fit(x, y), x, y)
    assert party["stand_in_agreement"] is None
    assert not any(b"mayor" in part for part in published._combiner.bundle.parts.values())


def test_a_rare_code_that_looks_like_a_number_is_not_published():
    x, y = patients()
    x.loc[0, "grade"] = "90210"
    assert "rare categories of 'grade'" in run(pipeline(LogisticRegression()).fit(x, y), x, y)[2][0]


def test_only_the_columns_with_rare_categories_are_named_even_if_their_rows_are_held_back():
    x, y = patients(gaps=False)
    x.loc[:2, "ward"] = ["the mayor's suite", "the bishop's suite", "the judge's suite"]
    x["unread"] = x["ward"]
    model = pipeline(LogisticRegression()).fit(x, y)
    [note] = run(model, x, y, general={"holdout": 0.9})[2]
    assert "names rare categories of 'ward'." in note


def test_a_cell_that_hmr_reads_otherwise_is_reported():
    x, y = patients(gaps=False)
    x = x[["dose", "visits"]].assign(visits=x["visits"].mask(y == 1, -9))
    [note] = run(HistGradientBoostingClassifier(max_iter=5, categorical_features=None).fit(x, y), x, y, missing=["3"])[
        2
    ]
    assert "differently here than on your own table" in note
    assert "'visits'" in note


def month(frame):
    return frame["seen"].dt.month.to_frame()


@pytest.mark.parametrize("file", [False, True])
def test_a_stand_in_names_the_step_and_is_measured_on_other_rows(file, monkeypatch):
    x, y = patients(100)
    x = x[["body mass"]].assign(seen=pd.Timestamp("2024-02-10") + pd.to_timedelta(120 * y + x["visits"], "D"))
    taught, variations = [], stand_in._variations

    def overheard(kind, rows, rng):
        taught.append(len(rows))
        return variations(kind, rows, rng)

    monkeypatch.setattr(stand_in, "_variations", overheard)
    model = make_pipeline(FunctionTransformer(month), LogisticRegression()).fit(x, y)
    party, _, [note] = run(model, x, y, file=file)
    assert "its step FunctionTransformer" in note
    assert "To publish the model itself, replace FunctionTransformer" in note
    assert party["stand_in_agreement"] == 1
    assert taught == [100 - sum(y.value_counts() // 5)]


def test_a_converter_that_cannot_be_imported_gives_a_stand_in(monkeypatch):
    monkeypatch.setitem(sys.modules, "skl2onnx", None)
    assert "skl2onnx, which cannot be imported" in run(LogisticRegression(), *patients(60))[2][0]


@pytest.mark.parametrize(("batch", "approximate"), [(1, "none"), (7, "tanh")])
def test_an_onnx_file_with_gelu_and_a_fixed_batch(batch, approximate):
    torch = pytest.importorskip("torch")

    class Net(torch.nn.Sequential):
        def forward(self, x):
            return super().forward(x.view(batch, 1, 3)).view(batch, -1)

    nn, (x, y) = torch.nn, patients(7 * 9, gaps=False)
    x, net = (
        x[["dose", "visits", "smoker"]],
        Net(nn.Linear(3, 8), nn.GELU(approximate), nn.LayerNorm(8), nn.Linear(8, 2)),
    )
    net[3].bias.data += torch.tensor([2.0, 3.0])  # plainly logits
    rows = torch.tensor(x.to_numpy(np.float32))
    fitted(nn.Sequential(*net), rows, y.to_numpy(copy=True), steps=20)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(net.eval(), (rows[:batch],), "net.onnx", dynamo=False, opset_version=20)
    tuned = {"strategy": "tuned", "tuning": {"steps": 5, "tree_rounds": 0}}
    party, published, notes = run("net.onnx", x, y, classes=[0, 1], general=tuned)
    assert (party["stand_in_agreement"], notes) == (None, [])
    expected = torch.cat([net(part) for part in rows.split(batch)]).softmax(1).detach()
    bundle = published._combiner.bundle
    [cells] = queries(x, bundle.schema, Reading(), [])
    scores = LocalRuntime().run(bundle.models[0].manifest.base, bundle.parts, cells.rows).scores
    np.testing.assert_allclose(scores, expected, atol=1e-4)


def test_files_of_one_name_in_two_folders_are_two_models():
    kinds = {"a": "tree import DecisionTreeClassifier", "b": "naive_bayes import GaussianNB"}
    for folder, kind in kinds.items():
        Path(folder).mkdir()
        Path(folder, "site_choice.py").write_text(f"from sklearn.{kind} as Kind")
        Path(folder, "model.py").write_text("from site_choice import Kind\ndef make():\n    return Kind()")
    parties = {name: hmr.Party(*patients(60), model=f"{name}/model.py:make") for name in kinds}
    with warnings.catch_warnings(action="ignore"):
        found = hmr.run(parties, strategy="paper", budget=0, transport="in-process")
    assert [party["model"] for party in found.summary["parties"]] == ["DecisionTreeClassifier", "GaussianNB"]
