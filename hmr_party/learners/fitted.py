"""What a fitted scikit-learn, XGBoost or LightGBM model tells of its own steps and columns."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

from sklearn.compose import ColumnTransformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, TargetEncoder

ENCODERS = (OneHotEncoder, OrdinalEncoder, TargetEncoder)


def is_from(library: str, model: Any) -> bool:
    return any(kind.__module__.partition(".")[0] == library for kind in type(model).__mro__)


def steps_of(model: Any) -> list[Any]:
    """The steps in order, without the pipelines and searches around them."""
    if isinstance(model, Pipeline):
        return [inner for _, step in model.steps for inner in steps_of(step)]
    if hasattr(model, "best_estimator_"):
        return steps_of(model.best_estimator_)
    return [] if model is None or isinstance(model, str) else [model]


def branches_of(step: ColumnTransformer) -> Iterator[tuple[str, Any, list[int]]]:
    """The name, the transformer and the places of the columns, for each branch that gives any output."""
    for name, transformer, _ in step.transformers_:
        # scikit-learn has no public view of the places. The check at export would catch a change.
        places = list(step._transformer_to_input_indices[name])
        if places and transformer != "drop":
            yield name, transformer, places


def column_names(model: Any) -> list[str]:
    names = list(map(str, getattr(model, "feature_names_in_", ())))
    return [] if names[:1] == ["Column_0"] else names  # LightGBM's names for an array's columns


def _of_lightgbm(model: Any, names: Sequence[str]) -> dict[str, list[Any]]:
    lists = model.booster_.pandas_categorical or []
    params = model.booster_.params
    places = params.get("categorical_column", params.get("categorical_feature", ()))
    # It does not record the places of ordered categories. The party's own frame then has to tell.
    return {names[place]: list(lists[n]) for n, place in enumerate(places)} if len(places) == len(lists) else {}


def _of_xgboost(model: Any, names: Sequence[str]) -> dict[str, list[Any]]:
    booster = model.get_booster()
    if "c" not in (booster.feature_types or ()) or not hasattr(booster, "get_categories"):  # from XGBoost 3.1
        return {}
    stored = booster.get_categories(export_to_arrow=True).to_arrow() or ()
    return {name: values.to_pylist() for name, (_, values) in zip(names, stored, strict=False) if values is not None}


def fitted_categories(model: Any, names: Sequence[str]) -> dict[str, list[Any]]:
    """The values that the model knows, for each of its input columns that it takes as categories."""
    for step in steps_of(model):
        if isinstance(step, SimpleImputer):
            continue
        if isinstance(step, ENCODERS):
            return {name: values.tolist() for name, values in zip(names, step.categories_, strict=False)}
        if isinstance(step, ColumnTransformer):
            found = (fitted_categories(inner, [names[p] for p in places]) for _, inner, places in branches_of(step))
            return {name: values for branch in found for name, values in branch.items()}
        if isinstance(step, HistGradientBoostingClassifier):
            return fitted_categories(step._preprocessor, names)
        if is_from("lightgbm", step):
            return _of_lightgbm(step, names)
        return _of_xgboost(step, names) if is_from("xgboost", step) else {}
    return {}


def wants_category_type(model: Any) -> bool:
    """Whether its categories must come as pandas `category` columns."""
    return any(is_from(library, step) for step in steps_of(model)[:1] for library in ("lightgbm", "xgboost"))


def _strict_encoders(model: Any) -> Iterator[Any]:
    for step in steps_of(model):
        if isinstance(step, OneHotEncoder | OrdinalEncoder) and step.handle_unknown == "error":
            yield step
        elif isinstance(step, ColumnTransformer):
            yield from (encoder for _, inner, _ in branches_of(step) for encoder in _strict_encoders(inner))


def accepting_new_categories(model: Any) -> Any:
    """Other parties' rows have categories that this model never saw, and it must score them."""
    if not list(_strict_encoders(model)):
        return model
    model = copy.deepcopy(model)
    for encoder in _strict_encoders(model):
        if isinstance(encoder, OneHotEncoder):
            encoder.set_params(handle_unknown="infrequent_if_exist")
        else:
            encoder.set_params(handle_unknown="use_encoded_value", unknown_value=-1)
    return model
