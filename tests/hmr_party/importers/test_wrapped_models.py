"""Searches, calibrations, votes, stacks and resampling around a user's model."""

import numpy as np
import pytest
from imblearn.over_sampling import SMOTE, RandomOverSampler
from imblearn.pipeline import make_pipeline as make_resampling_pipeline
from lightgbm import LGBMClassifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.decomposition import KernelPCA
from sklearn.ensemble import (
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    StackingClassifier,
    VotingClassifier,
)
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, HalvingGridSearchCV, RandomizedSearchCV, TunedThresholdClassifierCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, LinearSVC
from xgboost import XGBClassifier

import hmr
from hmr_party.importers import refitting, stand_in
from hmr_party.importers.wrappers import members_of, steps_of
from tests.support.patients import (
    assert_published_as_itself,
    patients,
    pipeline,
    run,
    strangers,
    taught,
    with_categories,
)

GRID = {"logisticregression__C": [0.1, 1]}


def forest():
    return RandomForestClassifier(5, max_depth=3, random_state=0)


def resampling(model):
    (_, columns), (_, last) = model.steps
    return make_resampling_pipeline(RandomOverSampler(random_state=0), columns, SMOTE(random_state=0), last)


WRAPPERS = {
    "grid": lambda model: GridSearchCV(model, GRID, cv=2),
    "random": lambda model: RandomizedSearchCV(model, GRID, n_iter=2, cv=2),
    "halving": lambda model: HalvingGridSearchCV(model, GRID, cv=2, min_resources=120, random_state=0),
    "threshold": lambda model: TunedThresholdClassifierCV(model, cv=2),
    "calibration": lambda model: CalibratedClassifierCV(model, cv=2),
    "calibrated search": lambda model: CalibratedClassifierCV(GridSearchCV(model, GRID, cv=2), cv=2),
    "vote": lambda model: VotingClassifier(
        [("a", model), ("b", "drop"), ("c", pipeline(forest()))], voting="soft", weights=[3, 5, 1]
    ),
    "stack": lambda model: StackingClassifier([("a", model), ("b", pipeline(LinearSVC()))], cv=2),
    "resampling": resampling,
}


@pytest.fixture
def short_distilling(monkeypatch):
    monkeypatch.setattr(stand_in, "_TEACHING_ROWS", 200)


@pytest.mark.parametrize("name", WRAPPERS)
def test_a_trained_wrapper_is_published_as_itself(name):
    assert_published_as_itself(WRAPPERS[name](pipeline(LogisticRegression())), *patients(), patients(seed=1)[0])


@pytest.mark.parametrize("name", WRAPPERS)
def test_an_untrained_wrapper_gets_the_raw_columns_and_learns_from_new_categories(name):
    base = taught(WRAPPERS[name](pipeline(LogisticRegression())), *patients(), strangers())
    assert base.notes == []
    assert b"annex" not in base.content


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    ("method", "last"),
    [
        ("sigmoid", LinearSVC()),
        ("sigmoid", XGBClassifier(n_estimators=4, n_jobs=1)),
        ("sigmoid", GradientBoostingClassifier(n_estimators=4, max_depth=1)),
        ("isotonic", LogisticRegression()),
        ("isotonic", forest()),
        ("temperature", HistGradientBoostingClassifier(max_iter=4)),
        ("temperature", forest()),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_each_kind_of_calibration_gives_its_own_probabilities(method, last, classes):
    model = CalibratedClassifierCV(pipeline(last), method=method, cv=2)
    assert_published_as_itself(model, *patients(classes=classes), patients(seed=1, classes=classes)[0])


def test_a_stack_of_three_classes_that_passes_its_input_on():
    members = [("a", GaussianNB()), ("b", forest()), ("c", LinearSVC())]
    model = pipeline(StackingClassifier(members, passthrough=True, cv=2))
    assert_published_as_itself(model, *patients(classes=3), patients(seed=1, classes=3)[0])


def test_boosted_trees_inside_a_wrapper_get_their_categories_from_a_file():
    members = [
        ("a", XGBClassifier(n_estimators=4, n_jobs=1, enable_categorical=True)),
        ("b", CalibratedClassifierCV(LGBMClassifier(n_estimators=4, n_jobs=1, verbose=-1), cv=2)),
    ]
    x, y = patients()
    new = with_categories(patients(seed=1)[0])
    assert_published_as_itself(VotingClassifier(members, voting="soft"), with_categories(x), y, new, file=True)


def test_a_calibration_of_a_frozen_model_is_published_and_learns():
    x, y = patients()
    y = y.map({0: "well", 1: "worse"})
    model = CalibratedClassifierCV(FrozenEstimator(pipeline(LogisticRegression()).fit(x, y)))
    with pytest.raises(hmr.InputError, match=r"frozen classifier.*fit it before"):
        run(model, x, y)
    assert_published_as_itself(model, x, y, patients(seed=1)[0])
    assert taught(model, x, y, strangers()).notes == []


@pytest.mark.parametrize("name", ["grid", "calibration", "vote", "stack", "resampling"])
def test_examples_never_shape_the_preprocessing_inside_a_wrapper(name):
    def means(model):
        step = steps_of(model)[0]
        if members_of(step):
            return means(members_of(step)[0])
        return step.named_transformers_["pipeline-2"][-1].mean_

    x, y = patients()
    model = WRAPPERS[name](pipeline(LogisticRegression())).fit(x, y)
    again = refitting.keeping_preprocessing(model, 0).fit(x.assign(dose=x["dose"] + 100), np.arange(len(x)) % 3)
    np.testing.assert_array_equal(means(again), means(model))
    assert again.predict_proba(x).shape == (len(x), 3)


@pytest.mark.usefixtures("short_distilling")
@pytest.mark.parametrize(
    "model",
    [
        CalibratedClassifierCV(pipeline(SVC()), cv=2),
        WRAPPERS["calibration"](pipeline(make_pipeline(KernelPCA(3, kernel="rbf"), LogisticRegression()))),
        WRAPPERS["vote"](pipeline(KNeighborsClassifier())),
        WRAPPERS["stack"](pipeline(KNeighborsClassifier())),
        resampling(pipeline(KNeighborsClassifier())),
    ],
    ids=["support vectors", "kernel", "vote", "stack", "resampling"],
)
def test_rows_inside_a_wrapper_are_found(model):
    x, y = patients(100, gaps=False)
    [note] = run(model.fit(x, y), x, y)[2]
    assert "stand-in, because it holds rows" in note


@pytest.mark.usefixtures("short_distilling")
@pytest.mark.parametrize("name", ["calibration", "vote", "stack", "resampling"])
def test_a_rare_category_inside_a_wrapper_is_found_and_its_column_named(name):
    x, y = patients()
    x.loc[[0, 299], "ward"] = "the mayor's suite"  # one in each fold
    _, published, [note] = run(WRAPPERS[name](pipeline(LogisticRegression())).fit(x, y), x, y)
    assert "because it names rare categories of 'ward'." in note
    assert "mayor" not in note
    assert not any(b"mayor" in part for part in published._combiner.bundle.parts.values())
