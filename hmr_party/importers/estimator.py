"""A user's scikit-learn, XGBoost, LightGBM or CatBoost model, or any object with `predict_proba`."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from hmr_common.errors import InputError, listing
from hmr_common.graphs.building import Graph
from hmr_common.kinds.base import View
from hmr_common.model.arrays import softmax
from hmr_common.names import column_key
from hmr_common.rows import Array, Labelled, Rows
from hmr_common.settings import Expects
from hmr_party.importers import catboost_models, fitted, refitting
from hmr_party.importers.gaps import emit_guarded, fill_gaps
from hmr_party.importers.image_input import BYTES, FLAT, ImageInput
from hmr_party.importers.pipelines import emit_estimator
from hmr_party.importers.raw import RawColumns, output_targets
from hmr_party.importers.typed import Dates, TypedColumns
from hmr_party.importers.wrappers import is_from, parameters_of
from hmr_party.learners.base import Given, Learner, Lesson, Setup, gather_classes, seed_from

_COLUMN_LISTS = ("cat_features", "text_features", "categorical_features", "categorical_feature")
_TRIED_ROWS = 100


def is_trained(model: Any) -> bool:
    if not hasattr(model, "fit"):
        return True
    if not hasattr(model, "__sklearn_tags__"):
        return getattr(model, "classes_", None) is not None
    try:
        check_is_fitted(model)
    except NotFittedError:
        return False
    return True


def known_categories(model: Any, columns: Sequence[str]) -> dict[str, list[Any]]:
    """A trained model's categories, by column key. `columns` serve for a model that stores no names."""
    if not is_trained(model):
        return {}
    names = fitted.column_names(model) or columns
    found = fitted.fitted_categories(model, names) if len(names) == fitted.input_width(model) else {}
    return {column_key(name): values for name, values in found.items()}


def _picks_columns(model: Any) -> bool:
    """Whether it, or a model inside it, has a ColumnTransformer or lists the columns that are categories."""
    for name, value in parameters_of(model):
        is_list = isinstance(value, list | tuple | np.ndarray) and len(value) > 0
        if isinstance(value, ColumnTransformer) or (name in _COLUMN_LISTS and is_list):
            return True
    return is_trained(model) and bool(catboost_models.fitted_word_places(model))


def _check_trainable(model: Any, classes: int) -> None:
    """HMR trains on the classes' numbers, which a frozen classifier would take for its own labels."""
    frozen = [value for _, value in parameters_of(model) if isinstance(value, FrozenEstimator)]
    if any(list(value.classes_) != list(range(classes)) for value in frozen if hasattr(value, "classes_")):
        raise InputError("the model holds a frozen classifier, so HMR cannot train it; fit it before you give it")


def _refuses_a_type(error: Exception) -> bool:
    """Whether it is how the libraries refuse a column's type."""
    return isinstance(error, TypeError | ValueError | AttributeError) or is_from("_catboost", error)


def _check_columns(names: Sequence[str], width: int | None, words: Sequence[str], given: Given) -> None:
    """Refuse a table that a trained model could only read by a guess."""
    if width not in (None, len(names)):
        raise InputError(
            f"the model takes {width} columns, and would be given {len(names)}: {listing(names)}. "
            "List the ones that it was trained on, in order, under `inputs`"
        )
    columns = {name: given.frame.get(column_key(name)) for name in words}
    if gappy := [name for name, cells in columns.items() if cells is not None and cells.isna().any()]:
        raise InputError(
            f"the table has gaps in {listing(gappy)}, where CatBoost accepts none. "
            "Fill them with the value that you filled them with when you trained the model"
        )


class Estimator(Learner):
    supplied = True

    def __init__(self, setup: Setup, model: Any) -> None:
        super().__init__(setup)
        setup.options({})
        self.model = model
        self.name = type(model.steps[-1][1] if isinstance(model, Pipeline) else model).__name__
        self.pretrained = is_trained(model) if setup.settings.trained is None else setup.settings.trained
        self.targets: Array | None = None  # None while there is a single class, and nothing to fit

    @property
    def output_classes(self) -> Array:
        assert self.targets is not None
        return self.targets

    def _views(self, own: Rows) -> Iterator[View]:
        """The ways to give it rows, the likeliest first. No model records how it takes dates, so it has to be tried."""
        model, setup = self.model, self.setup
        came_fitted = is_trained(model)
        width = fitted.input_width(model) if came_fitted else None
        expects = setup.settings.expects
        if not setup.kind.has_columns:
            assert setup.schema.image
            is_flat = not self.pretrained or width is not None
            yield ImageInput(setup.schema.image, (expects or Expects()).over(FLAT if is_flat else BYTES), is_flat)
            return
        picks_columns = setup.settings.inputs or expects or _picks_columns(model)
        if not setup.kind.has_raw_columns or not (self.pretrained or picks_columns):
            yield setup.flat_view(own)
            return
        names = fitted.column_names(model)
        as_frame = bool(names) or not self.pretrained or width is None
        plain = RawColumns(setup, names, as_frame)
        if setup.given:
            words = catboost_models.word_columns(model, plain.names, came_fitted)
            if self.pretrained:
                _check_columns(plain.names, width, words, setup.given)
            known = known_categories(model, plain.names) if self.pretrained else {}
            ways: list[Dates] = ["given", "datetime", "days"] if self.pretrained else ["days", "given", "datetime"]
            for dates in ways if any(column.type == "date" for column in setup.schema.columns) else ways[:1]:
                typed = TypedColumns(setup, names, as_frame, known, fitted.wants_category_type(model), dates, words)
                yield typed.expecting(expects)
        yield plain.expecting(expects)

    def train(self, own: Labelled, rng: np.random.Generator) -> None:
        setup, failures = self.setup, []
        if self.pretrained:
            labels = setup.settings.classes or getattr(self.model, "classes_", setup.classes)
            self.targets = output_targets(setup, labels)
            self.model = fitted.accepting_new_categories(self.model)
        else:
            _check_trainable(self.model, setup.reserved)
        for view in self._views(own.rows):
            self.view = view
            try:
                if not self.pretrained:
                    self._refit(own, rng)
                if isinstance(view, RawColumns):
                    fill_gaps(view, setup, own.rows, self.scores)
                self.scores(own.rows[:_TRIED_ROWS])
                return
            except Exception as error:
                if not _refuses_a_type(error):
                    raise
                failures.append(error)
        raise failures[0]

    def _refit(self, data: Labelled, rng: np.random.Generator) -> None:
        targets, y = np.unique(data.y, return_inverse=True)
        if len(targets) < 2:
            return
        x, seed = self.view(data.rows), seed_from(rng)
        if self.targets is None:
            model = refitting.fresh(self.model, seed)
            model.fit(x, y)
        else:
            model = refitting.keeping_preprocessing(self.model, seed)
            with warnings.catch_warnings(action="ignore"):  # an encoder may warn of each new category
                model.fit(x, y)
        self.model = fitted.accepting_new_categories(model)
        self.targets = targets

    def calibrate(self, lesson: Lesson, rng: np.random.Generator) -> None:
        data = lesson.repeated(self.setup.reserved)
        # An estimator that splits by class fails on a reserved class of fewer rows than it has folds.
        copies = np.ceil(refitting.FOLDS / np.bincount(data.y)[data.y]).astype(int)
        self._refit(data[np.repeat(np.arange(len(data)), copies)], rng)

    def scores(self, rows: Rows) -> Array:
        return self._scores(self.view(rows))

    def scores_as_given(self, given: Given) -> Array:
        return self._scores(self.view.as_given(given) if isinstance(self.view, TypedColumns) else self.view(given.rows))

    def _scores(self, x: Any) -> Array:
        if self.targets is None:
            return np.ones((len(x), 1), np.float32)
        with warnings.catch_warnings(action="ignore"):
            if hasattr(self.model, "predict_proba"):
                probabilities = np.asarray(self.model.predict_proba(x), float)
            elif hasattr(self.model, "decision_function"):
                margins = np.asarray(self.model.decision_function(x))
                probabilities = softmax(3 * (np.c_[-margins, margins] / 2 if margins.ndim == 1 else margins))
            else:
                probabilities = np.asarray(self.model.predict(x))[:, None] == self.model.classes_
        if probabilities.shape != (len(x), len(self.targets)):
            raise InputError(
                f"the model gives scores of shape {probabilities.shape} for {len(x)} rows of "
                f"{len(self.targets)} classes; list the label of each of its outputs under `classes`"
            )
        return np.asarray(probabilities @ gather_classes(self.targets, self.setup.reserved))

    def emit(self, graph: Graph) -> tuple[str, None]:
        if self.targets is None:
            return graph.filled(1, 1.0), None
        probabilities = emit_estimator(graph, self.model, self.view, self.setup)
        scores = graph.op("MatMul", probabilities, gather_classes(self.targets, self.setup.reserved))
        return emit_guarded(graph, scores, self.setup), None
