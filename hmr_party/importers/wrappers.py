"""Looking inside the pipelines, searches, calibrations and stacks that users put around their models."""

from collections.abc import Iterator
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import StackingClassifier, VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import Pipeline


class Kept(BaseEstimator):  # type: ignore[misc]
    """A fitted step that stays as it is when its pipeline is cloned and fitted.

    scikit-learn's FrozenEstimator does the same, but refuses a user's own step that has nothing to fit.
    """

    def __init__(self, step: Any) -> None:
        self.step = step

    def __sklearn_clone__(self) -> "Kept":
        return self

    def fit(self, x: Any, y: Any = None) -> "Kept":
        return self

    def transform(self, x: Any) -> Any:
        return self.step.transform(x)


def is_from(library: str, model: Any) -> bool:
    return any(kind.__module__.partition(".")[0] == library for kind in type(model).__mro__)


def steps_of(model: Any) -> list[Any]:
    """The steps that a row passes on its way to its probabilities, without the wrappers that only hand it on."""
    if isinstance(model, Pipeline):
        return [inner for _, step in model.steps for inner in steps_of(step)]
    if isinstance(model, Kept):
        return steps_of(model.step)
    if isinstance(model, FrozenEstimator | FixedThresholdClassifier | TunedThresholdClassifierCV):
        return steps_of(vars(model).get("estimator_", model.estimator))
    if hasattr(model, "best_estimator_"):
        return steps_of(model.best_estimator_)
    resamples = hasattr(model, "fit_resample")  # such a step acts in training only
    return [] if model is None or isinstance(model, str) or resamples else [model]


def members_of(step: Any) -> list[Any]:
    """The fitted models to which a step hands its input unchanged."""
    if isinstance(step, CalibratedClassifierCV):
        return [fold.estimator for fold in getattr(step, "calibrated_classifiers_", ())]
    if isinstance(step, VotingClassifier | StackingClassifier | OneVsRestClassifier):
        return list(getattr(step, "estimators_", ()))
    return []


def first_steps(model: Any) -> Iterator[Any]:
    """Every step that gets the model's own input."""
    for step in steps_of(model)[:1]:
        members = members_of(step)
        if not members:
            yield step
        for member in members:
            yield from first_steps(member)


def parameters_of(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Every parameter of a model at any depth, with its name. The candidates of a search are among them."""
    yield name, value
    if isinstance(value, list | tuple):
        inner = [("", item) for item in value]
    elif isinstance(value, dict):
        inner = [("", item) for item in value.values()]
    elif hasattr(value, "get_params") and not isinstance(value, type):
        inner = list(value.get_params(deep=False).items())
    else:
        inner = []
    for key, item in inner:
        yield from parameters_of(item, key)
