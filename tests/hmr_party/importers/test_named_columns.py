"""A model that names its columns gets them by name. CatBoost does so in a way of its own."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import VotingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from xgboost import XGBClassifier

import hmr
from hmr_party.importers import fitted, stand_in
from tests.support.patients import assert_published_as_itself, patients, pipeline, run, strangers, taught

READ = ["visits", "body mass", "dose"]  # some of the columns, in another order than the table's
WORDS = ["ward", "visits", "smoker"]


def catboost(**options):
    return CatBoostClassifier(iterations=15, depth=3, verbose=0, thread_count=1, allow_writing_files=False, **options)


def assert_same_scores(model, x, y, new, **settings):
    party, published, notes = run(model.fit(x[READ], y), x, y, **settings)
    assert (party["stand_in_agreement"], notes) == (None, [])
    np.testing.assert_allclose(published.predict_scores(new), model.predict_proba(new[READ]), atol=1e-4)


@pytest.mark.parametrize(("classes", "gaps"), [(2, "Min"), (3, "Min"), (2, "Max")])
def test_catboost_on_numbers_is_published_as_itself(classes, gaps):
    new = patients(seed=1)[0]
    new.loc[:20, "body mass"] = np.nan  # where training had no gap
    assert_same_scores(catboost(nan_mode=gaps), *patients(classes=classes), new)


@pytest.mark.parametrize(
    "model",
    [
        make_pipeline("passthrough", catboost()),
        GridSearchCV(catboost(), {"depth": [2, 3]}, cv=2),
        CalibratedClassifierCV(catboost(), cv=2),
        VotingClassifier([("a", LGBMClassifier(n_estimators=4, verbose=-1)), ("b", catboost())], voting="soft"),
    ],
    ids=lambda model: type(model).__name__,
)
def test_the_names_are_found_inside_a_wrapper(model):
    assert_same_scores(model, *patients(), patients(seed=1)[0])


def test_the_models_own_order_holds_when_inputs_lists_the_same_columns():
    assert_same_scores(LGBMClassifier(n_estimators=4, verbose=-1), *patients(), patients()[0], inputs=sorted(READ))


@pytest.mark.parametrize("attribute", ["feature_names_in_", "feature_names_", "feature_name_", "feature_names"])
def test_each_usual_attribute_names_the_columns(attribute):
    assert fitted.column_names(type("Own", (), {attribute: READ})()) == READ


def test_digits_are_names_unless_catboost_made_them_up():
    x, y = patients(gaps=False)
    x = x[READ].set_axis(["0", "1", "2"], axis=1)
    assert fitted.column_names(LogisticRegression().fit(x, y)) == ["0", "1", "2"]
    assert fitted.column_names(catboost().fit(x.to_numpy(), y)) == []


def test_a_model_without_names_needs_inputs_to_read_some_of_the_columns():
    x, y = patients()
    model = catboost().fit(x[READ].to_numpy(), y)
    with pytest.raises(hmr.InputError, match=r"takes 3 columns, and would be given 6.*`inputs`"):
        run(model, x, y)
    published = run(model, x, y, inputs=READ)[1]
    np.testing.assert_allclose(published.predict_scores(x), model.predict_proba(x[READ].to_numpy()), atol=1e-4)


@pytest.mark.parametrize("labels", [(False, True), (0.0, 1.0), ("no", "yes")])
def test_catboost_is_published_as_itself_whatever_the_type_of_its_labels(labels):
    x, y = patients()
    assert_same_scores(catboost(), x, y.map(dict(enumerate(labels))), x)


def test_catboost_with_weights_for_two_classes_learns_the_reserved_class():
    x, y = patients()
    assert taught(catboost(class_weights=[1, 2]).fit(x[READ], y), x, y, strangers()).notes == []


def test_catboost_after_encoders_is_published_as_itself():
    assert_published_as_itself(pipeline(catboost()), *patients(), patients(seed=1)[0])


@pytest.mark.parametrize("file", [False, True])
def test_catboost_with_categories_gets_a_faithful_stand_in(file):
    x, y = patients(600, gaps=False)
    model = catboost().fit(x[WORDS], y, cat_features=WORDS)
    party, published, [note] = run(model, x, y, file=file)
    assert "takes 'ward', 'visits', 'smoker' as categories or text" in note
    assert party["stand_in_agreement"] > 0.95
    assert np.abs(published.predict_scores(x) - model.predict_proba(x[WORDS])).mean() < 0.03


@pytest.mark.parametrize("trained", [False, True])
def test_catboost_with_categories_learns_from_rows_with_gaps_and_new_categories(trained, monkeypatch):
    monkeypatch.setattr(stand_in, "_TEACHING_ROWS", 200)
    x, y = patients(gaps=not trained)
    model = catboost(cat_features=[*WORDS, "grade"], loss_function="Logloss")
    other = strangers().assign(ward=["annex", None] * 3, visits=[7.5, np.nan, 1] * 2)
    [note] = taught(model.fit(x, y) if trained else model, x, y, other).notes
    assert "takes 'visits', 'smoker', 'ward', 'grade' as categories" in note


def test_a_trained_catboost_is_not_given_a_guess_for_its_own_gaps():
    x, y = patients()
    model = catboost().fit(x[WORDS].fillna("unknown"), y, cat_features=WORDS)
    with pytest.raises(hmr.InputError, match=r"gaps in 'ward'.*Fill them"):
        run(model, x, y)


def test_an_untrained_catboost_is_trained_without_output_or_files(capfd):
    party, _, notes = run(CatBoostClassifier(iterations=15, thread_count=1), *patients())
    assert (party["model"], notes) == ("CatBoostClassifier", [])
    assert capfd.readouterr().out == ""
    assert not Path("catboost_info").exists()


def one_hot(x):
    return pd.get_dummies(x[["dose", "ward"]].astype({"ward": pd.CategoricalDtype(SPELT)}), dummy_na=True)


SPELT = ["west", "north wing", "south", "east"]


@pytest.mark.parametrize("file", [False, True])
@pytest.mark.parametrize(
    "model",
    [
        LGBMClassifier(n_estimators=8, verbose=-1),
        XGBClassifier(n_estimators=8),
        make_pipeline(SimpleImputer(), LogisticRegression()),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_model_of_one_hot_columns_gets_them_from_the_column_of_text(model, file):
    (x, y), new = patients(), patients(seed=1)[0]
    x, new = (rows.replace({"ward": {"north": "north wing"}}) for rows in (x, new))
    party, published, notes = run(model.fit(one_hot(x), y), x, y, file=file)
    assert (party["stand_in_agreement"], notes) == (None, [])
    np.testing.assert_allclose(published.predict_scores(new), model.predict_proba(one_hot(new)), atol=1e-4)


def test_a_network_takes_one_hot_columns_by_inputs_with_their_scaling():
    x, y = patients(gaps=False)
    wide = pd.get_dummies(x[["dose", "ward"]]).astype(float)
    scaled = (wide - wide.mean()) / wide.std()
    linear, network = LogisticRegression().fit(scaled, y), torch.nn.Linear(5, 1)
    network.load_state_dict({"weight": torch.tensor(linear.coef_), "bias": torch.tensor(linear.intercept_)})
    with pytest.raises(hmr.InputError, match=r"text in .*'ward'.*COLUMN_CATEGORY"):
        run(network, x, y, trained=True)
    expects = {"mean": wide.mean().tolist(), "std": wide.std().tolist()}
    published = run(network, x, y, trained=True, inputs=list(wide), expects=expects)[1]
    np.testing.assert_allclose(published.predict_scores(x), linear.predict_proba(scaled), atol=1e-4)


def test_a_one_hot_column_of_a_rare_category_is_not_published():
    x, y = patients(gaps=False)
    x.loc[0, "ward"] = "the bishop's room"
    party, _, notes = run(LogisticRegression().fit(pd.get_dummies(x[["dose", "ward"]]), y), x, y)
    assert party["stand_in_agreement"] is not None
    assert "categor" in notes[0]
