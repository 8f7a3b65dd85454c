"""The number of rows behind a trained model is read from the model."""

import numpy as np
import pytest
from sklearn import ensemble, linear_model, naive_bayes, neighbors, neural_network, svm, tree
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from hmr_party.importers.training_size import stored_rows

ROWS = 300


def library(name, kind, **options):
    return lambda: getattr(pytest.importorskip(name), kind)(n_estimators=2, **options)


MODELS = {
    "forest": lambda: ensemble.RandomForestClassifier(3, max_samples=0.5),
    "boosting": lambda: ensemble.GradientBoostingClassifier(n_estimators=2, subsample=0.5),
    "histograms": lambda: ensemble.HistGradientBoostingClassifier(max_iter=2),
    "tree": tree.DecisionTreeClassifier,
    "svm": svm.SVC,
    "bayes": naive_bayes.GaussianNB,
    "neighbours": neighbors.KNeighborsClassifier,
    "perceptron": lambda: neural_network.MLPClassifier((4,), max_iter=3),
    "scaled": lambda: make_pipeline(StandardScaler(), linear_model.LogisticRegression()),
    "columns": lambda: make_pipeline(
        make_column_transformer((make_pipeline(StandardScaler()), [0]), remainder="passthrough"),
        linear_model.LogisticRegression(),
    ),
    "search": lambda: GridSearchCV(tree.DecisionTreeClassifier(), {"max_depth": [1, 2]}, cv=2),
    "xgboost": library("xgboost", "XGBClassifier"),
    "lightgbm": library("lightgbm", "LGBMClassifier", verbose=-1),
    "catboost": library("catboost", "CatBoostClassifier", verbose=0, allow_writing_files=False),
}


def fitted(model, classes):
    x = np.random.default_rng(0).normal(size=(ROWS, 3))
    return model.fit(x, np.digitize(x[:, 0], [0.6, 1.2][: classes - 1]))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("name", MODELS)
def test_the_count_is_that_of_the_training_rows(name, classes):
    assert stored_rows(fitted(MODELS[name](), classes)) == pytest.approx(ROWS, abs=1)


def test_a_model_that_stores_no_count_gives_none():
    assert stored_rows(fitted(linear_model.LogisticRegression(), 2)) is None
    assert stored_rows(object()) is None
