"""Untrained copies of a user's estimator, for training it and for teaching it examples."""

import copy
from typing import Any

from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import StackingClassifier, VotingClassifier
from sklearn.pipeline import Pipeline

from hmr_party.importers import catboost_models
from hmr_party.importers.wrappers import Kept, is_from, members_of, steps_of

FOLDS = 5  # scikit-learn's default, for estimators that cross-validate inside


def _but(model: Any, **changes: Any) -> Any:
    return type(model)(**model.get_params(deep=False) | changes)


def fresh(model: Any, seed: int) -> Any:
    """A copy that has learned nothing. It gets the seed wherever its owner set none."""
    if is_from("catboost", model):
        return catboost_models.fresh(model)
    if not hasattr(model, "get_params"):
        return copy.deepcopy(model)
    if isinstance(model, Pipeline):
        pipeline = copy.copy(model)
        pipeline.steps = [(name, fresh(step, seed)) for name, step in model.steps]
        return pipeline
    model = clone(model)
    if is_from("xgboost", model) and not model.enable_categorical:
        model.feature_types = None  # a file stores those of the columns that it had, and it may now get others
    unset = [key for key, value in model.get_params().items() if key.endswith("random_state") and value is None]
    return model.set_params(**dict.fromkeys(unset, seed))


def keeping_preprocessing(model: Any, seed: int) -> Any:
    """A copy of a fitted model in which only the classifiers learn again, so that no example shapes a mean or encoder.

    A search keeps the parameters that it chose. Resampling is left out: it would take a few examples for a small
    class, and either multiply them or cut the party's own rows down to their number.
    """
    *steps, last = steps_of(model)
    classifier = _classifier_again(last, seed)
    if not steps:
        return classifier
    kept = [(f"step{number}", Kept(step)) for number, step in enumerate(steps)]
    return Pipeline([*kept, ("classifier", classifier)])


def _classifier_again(model: Any, seed: int) -> Any:
    if is_from("catboost", model):
        return catboost_models.fresh(model, weighted=False)
    # The owner's own folds may list rows, or be more than a class of examples can fill.
    if isinstance(model, CalibratedClassifierCV):
        return _but(model, estimator=keeping_preprocessing(members_of(model)[0], seed), cv=FOLDS)
    if not isinstance(model, VotingClassifier | StackingClassifier):
        return fresh(model, seed)
    members = [
        (name, member if isinstance(member, str) else keeping_preprocessing(member, seed))  # a text is "drop"
        for name, member in model.named_estimators_.items()
    ]
    if isinstance(model, VotingClassifier):
        return _but(model, estimators=members)
    return _but(model, estimators=members, final_estimator=fresh(model.final_estimator_, seed), cv=FOLDS)
