"""What a fitted scikit-learn, XGBoost, LightGBM or CatBoost model tells of its own columns."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from sklearn.compose import ColumnTransformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, TargetEncoder

from hmr_party.importers.wrappers import first_steps, is_from, members_of, steps_of

ENCODERS = (OneHotEncoder, OrdinalEncoder, TargetEncoder)
# scikit-learn's and XGBoost's, CatBoost's, LightGBM's, and the one that is usual in other classes.
_NAME_ATTRIBUTES = ("feature_names_in_", "feature_names_", "feature_name_", "feature_names")


def branches_of(step: ColumnTransformer) -> Iterator[tuple[str, Any, list[int]]]:
    """The name, the transformer and the places of the columns, for each branch that gives any output."""
    for name, transformer, _ in step.transformers_:
        # scikit-learn has no public view of the places. The check at export would catch a change.
        places = list(step._transformer_to_input_indices[name])
        if places and transformer != "drop":
            yield name, transformer, places


def _stored_names(model: Any) -> list[str]:
    """A transformer is asked by scikit-learn's attribute alone: under the others it may keep its outputs' names."""
    attributes = _NAME_ATTRIBUTES[:1] if hasattr(model, "transform") else _NAME_ATTRIBUTES
    stored = (getattr(model, attribute, None) for attribute in attributes)
    names = next((list(map(str, names)) for names in stored if isinstance(names, Iterable)), [])
    # CatBoost and LightGBM make up names for an array's columns.
    prefix = "" if is_from("catboost", model) else "Column_"
    return [] if names == [f"{prefix}{place}" for place in range(len(names))] else names


def column_names(model: Any) -> list[str]:
    """The names of its input columns, in order, if it or a model inside it stores any."""
    # LightGBM comes last, since it writes spaces as underscores, which the models beside it would refuse.
    readers = sorted(first_steps(model), key=lambda step: is_from("lightgbm", step))
    return next(filter(None, map(_stored_names, [*readers, model])), [])


def input_width(model: Any) -> int | None:
    """The number of its input columns, if it tells."""
    for step in (model, *first_steps(model)):
        if is_from("catboost", step):  # its own count is 0 once it has been through a file
            return len(step.feature_names_)
        if getattr(step, "n_features_in_", None):
            return int(step.n_features_in_)
    return None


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


def _of_members(members: Sequence[Any], names: Sequence[str]) -> dict[str, list[Any]]:
    """Each fold of a calibration has seen other rows, so each may know other categories."""
    found: dict[str, list[Any]] = {}
    for member in members:
        for name, values in fitted_categories(member, names).items():
            found[name] = list(dict.fromkeys([*found.get(name, ()), *values]))
    return found


def fitted_categories(model: Any, names: Sequence[str]) -> dict[str, list[Any]]:
    """The values that the model knows, for each of its input columns that it takes as categories."""
    for step in steps_of(model):
        if isinstance(step, SimpleImputer):
            continue
        if members_of(step):
            return _of_members(members_of(step), names)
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
    return any(is_from(library, step) for step in first_steps(model) for library in ("lightgbm", "xgboost"))


def _strict_encoders(model: Any) -> Iterator[Any]:
    for step in steps_of(model):
        if isinstance(step, OneHotEncoder | OrdinalEncoder) and step.handle_unknown == "error":
            yield step
        elif isinstance(step, ColumnTransformer):
            yield from (encoder for _, inner, _ in branches_of(step) for encoder in _strict_encoders(inner))
        else:
            yield from (encoder for member in members_of(step) for encoder in _strict_encoders(member))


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
