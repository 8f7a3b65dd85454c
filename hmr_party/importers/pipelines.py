"""A user's estimator into ONNX, a step at a time, so that a failure names its step.

Imputers and encoders are written here, since skl2onnx takes neither gaps in text nor columns of mixed types.
So are calibrations, votes and stacks, so that the models inside them get the same treatment as a bare one.
"""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier, StackingClassifier, VotingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model._base import LinearClassifierMixin
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeClassifier

from hmr_common.graphs.building import Graph
from hmr_common.kinds.base import View
from hmr_party.importers import boosters, catboost_models
from hmr_party.importers.calibrations import emit_calibrated
from hmr_party.importers.converters import convert
from hmr_party.importers.features import Feature, as_matrix, features_of, look_up
from hmr_party.importers.fitted import ENCODERS, branches_of
from hmr_party.importers.raw import RawColumns
from hmr_party.importers.typed import Form, TypedColumns, is_gap
from hmr_party.importers.wrappers import is_from, steps_of
from hmr_party.learners.base import CannotExport, Setup
from hmr_party.learners.trees import emit_forest

_SAMPLE_ROWS = 1000


class _StepFailed(CannotExport):
    """Its message names the step."""


@contextmanager
def _naming(step: Any) -> Iterator[None]:
    name = type(step).__name__
    remedy = f"replace {name}, or apply it to the data beforehand" if hasattr(step, "transform") else f"replace {name}"
    try:
        yield
    except _StepFailed:
        raise
    except CannotExport as reason:
        raise _StepFailed(f"its step {name} {reason}", reason.remedy or remedy) from reason
    except Exception as error:  # a converter can fail in any way
        raise _StepFailed(f"its step {name} has no ONNX converter that works", remedy) from error


def _is_gap_flag(graph: Graph, feature: Feature) -> Feature:
    flags = look_up(graph, replace(feature, values={}, gap=np.nan), [np.nan], np.array([[1.0], [0.0]]))
    return Feature(flags, 0)


def _imputed(graph: Graph, step: SimpleImputer, features: Sequence[Feature]) -> list[Feature]:
    marker, filled = step.missing_values, []
    for feature, fill in zip(features, step.statistics_.tolist(), strict=True):
        if is_gap(fill):  # it was empty in training, and the imputer drops it
            continue
        if isinstance(marker, str):
            values = {cell: fill if value == marker else value for cell, value in feature.values.items()}
            filled.append(replace(feature, values=values, gap=fill if feature.gap == marker else feature.gap))
        else:  # scikit-learn tells None from NaN, unless the marker is pandas' NA
            fills = is_gap(feature.gap) and (marker is pd.NA or (marker is None) == (feature.gap is None))
            filled.append(replace(feature, gap=fill) if fills else feature)
    flagged = step.indicator_.features_ if step.add_indicator else ()
    return [*filled, *(_is_gap_flag(graph, features[place]) for place in flagged)]


def _encoded(graph: Graph, step: Any, features: Sequence[Feature]) -> list[Feature]:
    """The encoder itself is run on each category, a gap and a new value, and the graph looks up its answers."""
    tried = []
    for known in step.categories_:
        values = known.tolist() + ([] if pd.isna(known).any() else [np.nan])
        new = "\0new" if known.dtype.kind in "OU" else 2 * np.nanmax(np.abs(known.astype(float)), initial=1)
        tried.append(np.array([*values, new], object if known.dtype.kind in "OU" else float))
    longest = max(map(len, tried))
    frame = pd.DataFrame({n: pd.Series(np.resize(v, longest), dtype=v.dtype) for n, v in enumerate(tried)})
    answers = step.transform(frame.set_axis(getattr(step, "feature_names_in_", frame.columns), axis=1))
    answers = np.asarray(answers.toarray() if sparse.issparse(answers) else answers, float)
    # Only a one-hot encoder gives its columns different widths.
    widths = getattr(step, "_n_features_outs", [answers.shape[1] // len(features)] * len(features))
    encoded = []
    for feature, values, table in zip(features, tried, np.split(answers, np.cumsum(widths)[:-1], axis=1), strict=True):
        if table.shape[1]:
            encoded += features_of(look_up(graph, feature, values[:-1].tolist(), table[: len(values)]), table.shape[1])
    return encoded


def _converted(graph: Graph, step: Any, features: Sequence[Feature], margins: bool = False) -> str:
    names = getattr(step, "feature_names_in_", None)
    picks_by_name = names is not None and "ColumnTransformer" in repr(getattr(step, "get_params", dict)())
    if names is None or (all(feature.is_numeric for feature in features) and not picks_by_name):
        return convert(graph, step, {"x": (as_matrix(graph, features), len(features))}, margins)
    feeds = [(as_matrix(graph, [f]), 1) if f.is_numeric else (f.cells(graph), None) for f in features]
    return convert(graph, step, dict(zip(names, feeds, strict=True)), margins)


def _through(graph: Graph, steps: Sequence[Any], features: list[Feature]) -> list[Feature]:
    for step in steps:
        with _naming(step):
            features = _transformed(graph, step, features)
    return features


def _transformed(graph: Graph, step: Any, features: list[Feature]) -> list[Feature]:
    if isinstance(step, ColumnTransformer):
        joined = []
        for name, inner, places in branches_of(step):
            branch = _through(graph, steps_of(inner), [features[place] for place in places])
            if (weight := (step.transformer_weights or {}).get(name)) is not None:
                branch = features_of(graph.op("Mul", as_matrix(graph, branch), float(weight)), len(branch))
            joined += branch
        return joined
    if isinstance(step, FunctionTransformer) and step.func is None:
        return features
    if isinstance(step, SimpleImputer) and (is_gap(step.missing_values) or isinstance(step.missing_values, str)):
        return _imputed(graph, step, features)
    if isinstance(step, ENCODERS):
        return _encoded(graph, step, features)
    matrix = _converted(graph, step, features)
    ones = pd.DataFrame(np.ones((1, len(features))), columns=getattr(step, "feature_names_in_", None))
    return features_of(matrix, step.transform(ones).shape[1], computed=True)


def _inputs(graph: Graph, view: View, width: int) -> list[Feature]:
    if not isinstance(view, RawColumns):
        return features_of(view.emit(graph), width)
    features, texts = [], set(view.texts)
    for name, cells in zip(view.names, view.emit_each(graph), strict=True):
        form = view.forms[name] if isinstance(view, TypedColumns) else Form(object)
        features.append(Feature(cells, 0, name in texts, form.values, form.gap, form.common, column=name))
    return features


def _calibrated(graph: Graph, model: CalibratedClassifierCV, features: list[Feature], sample: Any) -> str:
    folds = []
    for fold in model.calibrated_classifiers_:
        margins = hasattr(fold.estimator, "decision_function")  # scikit-learn prefers them to probabilities
        scores = _scores(graph, fold.estimator, features, sample, margins)
        folds.append(emit_calibrated(graph, scores, fold, margins))
    return graph.op("Mean", *folds)


def _voted(graph: Graph, model: VotingClassifier, features: list[Feature], sample: Any) -> str:
    stated = np.ones(len(model.estimators)) if model.weights is None else model.weights
    weights = [weight for (_, member), weight in zip(model.estimators, stated, strict=True) if member != "drop"]
    votes = [
        graph.op("Mul", _scores(graph, member, features, sample), float(weight / sum(weights)))
        for member, weight in zip(model.estimators_, weights, strict=True)
    ]
    return graph.op("Sum", *votes)


def _stacked(graph: Graph, model: StackingClassifier, features: list[Feature], sample: Any, margins: bool) -> str:
    classes, stacked = len(model.classes_), []
    for member, method in zip(model.estimators_, model.stack_method_, strict=True):
        scores = _scores(graph, member, features, sample, method == "decision_function")
        if classes == 2:  # the first class's score follows from the second's, and is left out
            stacked += features_of(graph.columns(scores, [-1]), 1, computed=True)
        else:
            stacked += features_of(scores, classes, computed=True)
    if model.passthrough:
        stacked += features
    return _scores(graph, model.final_estimator_, stacked, model.transform(sample), margins)


def _classified(graph: Graph, model: Any, features: list[Feature], sample: Any, margins: bool) -> str:
    if isinstance(model, RandomForestClassifier | ExtraTreesClassifier | DecisionTreeClassifier):
        return emit_forest(graph, as_matrix(graph, features), model, with_gaps=True)  # skl2onnx ignores gaps
    if isinstance(model, CalibratedClassifierCV):
        return _calibrated(graph, model, features, sample)
    if isinstance(model, VotingClassifier):
        return _voted(graph, model, features, sample)
    if isinstance(model, StackingClassifier) and "predict" not in model.stack_method_:
        return _stacked(graph, model, features, sample, margins)
    if is_from("catboost", model):
        return catboost_models.emit(graph, model, features)
    if read := boosters.reader_of(model):
        emit = boosters.emit_margins if margins else boosters.emit_ensemble
        return emit(graph, read(model, sample), features)
    if margins and isinstance(model, LinearClassifierMixin):
        return graph.affine(as_matrix(graph, features), np.atleast_2d(model.coef_).T, model.intercept_)
    scores = _converted(graph, model, features, margins)
    return graph.columns(scores, [-1]) if margins and len(model.classes_) == 2 else scores


def _scores(graph: Graph, model: Any, features: list[Feature], sample: Any, margins: bool = False) -> str:
    """What `predict_proba` gives, or with `margins` what `decision_function` does. `sample` is some of its input."""
    *steps, last = steps_of(model)
    features = _through(graph, steps, features)
    with _naming(last):
        for step in steps:
            sample = step.transform(sample)
        return _classified(graph, last, features, sample, margins)


def emit_estimator(graph: Graph, model: Any, view: View, setup: Setup) -> str:
    """Returns the name of the probabilities."""
    if not hasattr(model, "predict_proba"):
        raise CannotExport("it gives no probabilities", "use a classifier that has `predict_proba`")
    sample = view(
        setup.given.rows[:: 1 + len(setup.given.rows) // _SAMPLE_ROWS] if setup.given else setup.kind.probe(1)
    )
    with warnings.catch_warnings(action="ignore"):
        return _scores(graph, model, _inputs(graph, view, sample.shape[1]), sample)
