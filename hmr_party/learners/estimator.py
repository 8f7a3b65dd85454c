"""A user's scikit-learn classifier or pipeline, XGBoost or LightGBM model, or any object with `predict_proba`."""

import copy
import warnings
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from hmr_common.errors import InputError
from hmr_common.model.arrays import softmax
from hmr_common.model.graphs import Graph
from hmr_common.rows import Array, Labelled, Rows
from hmr_party.learners import converters
from hmr_party.learners.base import Learner, Lesson, Setup, gather_classes, seed_from
from hmr_party.learners.raw import RawColumns, output_targets

_FOLDS = 5  # scikit-learn's default, for estimators that cross-validate inside


def is_trained(model: Any) -> bool:
    if not hasattr(model, "fit"):
        return True
    if not hasattr(model, "__sklearn_tags__"):
        return hasattr(model, "classes_")
    try:
        check_is_fitted(model)
    except NotFittedError:
        return False
    return True


def _fresh(model: Any, seed: int) -> Any:
    if not hasattr(model, "get_params"):
        return copy.deepcopy(model)
    model = clone(model)
    unset = [key for key, value in model.get_params().items() if key.endswith("random_state") and value is None]
    return model.set_params(**dict.fromkeys(unset, seed))


class Estimator(Learner):
    supplied = True

    def __init__(self, setup: Setup, model: Any) -> None:
        super().__init__(setup)
        setup.options({})
        self.model = model
        self.name = type(model.steps[-1][1] if isinstance(model, Pipeline) else model).__name__
        self.pretrained = is_trained(model) if setup.settings.trained is None else setup.settings.trained
        self.targets: Array | None = None  # None while there is a single class, and nothing to fit

    def train(self, own: Labelled, rng: np.random.Generator) -> None:
        model, setup = self.model, self.setup
        steps = [step for _, step in model.steps] if isinstance(model, Pipeline) else []
        picks_columns = setup.settings.inputs or any(isinstance(step, ColumnTransformer) for step in steps)
        if setup.kind.has_columns and (self.pretrained or picks_columns):
            names = list(getattr(model, "feature_names_in_", ()))
            names = [] if names and str(names[0]) == "Column_0" else names  # LightGBM's names for an array's columns
            by_array = self.pretrained and not names and hasattr(model, "n_features_in_")
            self.view = RawColumns(setup, names, as_frame=not by_array)
        elif self.pretrained and not hasattr(model, "n_features_in_"):
            self.view = setup.network_view(own.rows)
        else:
            self.view = setup.flat_view(own.rows)
        if self.pretrained:
            self.targets = output_targets(setup, setup.settings.classes or getattr(model, "classes_", setup.classes))
        else:
            self._refit(own, rng)

    def _refit(self, data: Labelled, rng: np.random.Generator) -> None:
        targets, y = np.unique(data.y, return_inverse=True)
        if len(targets) < 2:
            return
        x, seed = self.view(data.rows), seed_from(rng)
        if isinstance(self.model, Pipeline) and self.targets is not None and len(self.model) > 1:
            # Preprocessing is never refitted on examples.
            name, last = self.model.steps[-1]
            self.model = Pipeline(
                [*self.model.steps[:-1], (name, _fresh(last, seed).fit(self.model[:-1].transform(x), y))]
            )
        else:
            model = _fresh(self.model, seed)
            model.fit(x, y)
            self.model = model
        self.targets = targets

    def calibrate(self, lesson: Lesson, rng: np.random.Generator) -> None:
        data = lesson.repeated(self.setup.reserved)
        # An estimator that splits by class fails on a reserved class of fewer rows than it has folds.
        copies = np.ceil(_FOLDS / np.bincount(data.y)[data.y]).astype(int)
        self._refit(data[np.repeat(np.arange(len(data)), copies)], rng)

    def scores(self, rows: Rows) -> Array:
        if self.targets is None:
            return np.ones((len(rows), 1), np.float32)
        with warnings.catch_warnings(action="ignore"):
            if hasattr(self.model, "predict_proba"):
                probabilities = np.asarray(self.model.predict_proba(self.view(rows)), float)
            elif hasattr(self.model, "decision_function"):
                margins = np.asarray(self.model.decision_function(self.view(rows)))
                probabilities = softmax(3 * (np.c_[-margins, margins] / 2 if margins.ndim == 1 else margins))
            else:
                probabilities = np.asarray(self.model.predict(self.view(rows)))[:, None] == self.model.classes_
        if probabilities.shape != (len(rows), len(self.targets)):
            raise InputError(
                f"the model gives scores of shape {probabilities.shape} for {len(rows)} rows of "
                f"{len(self.targets)} classes; list the label of each of its outputs under `classes`"
            )
        return np.asarray(probabilities @ gather_classes(self.targets, self.setup.reserved))

    def emit(self, graph: Graph) -> tuple[str, None]:
        if self.targets is None:
            return graph.filled(1, 1.0), None
        probabilities = converters.emit_estimator(graph, self.model, self.view, self.setup)
        return graph.op("MatMul", probabilities, gather_classes(self.targets, self.setup.reserved)), None
