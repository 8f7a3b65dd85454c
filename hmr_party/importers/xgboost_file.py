"""A model in XGBoost's own format."""

from pathlib import Path
from typing import Any

from hmr_common.errors import InputError, listing

_OBJECTIVES = ("binary:logistic", "reg:logistic", "multi:softprob", "multi:softmax")  # these give probabilities


def load_xgboost(path: Path) -> Any:
    """An XGBClassifier, whether a classifier or a bare Booster saved the file."""
    try:
        from xgboost import XGBClassifier
    except ImportError:
        raise InputError(f"{path} is read with XGBoost, which is not installed; add HMR's extra `xgboost`") from None
    if not path.is_file():
        raise InputError(f"there is no model file {path}")
    model = XGBClassifier()
    try:
        model.load_model(path)
    except (ValueError, TypeError) as error:  # XGBoost's own message holds a stack trace
        raise InputError(
            f"{path} is not a classifier that XGBoost's `save_model` wrote. Save a model of another library with joblib"
        ) from error
    if model.objective not in _OBJECTIVES:
        raise InputError(
            f"{path} was trained for {model.objective!r}, which gives no probabilities; "
            f"train it with one of {listing(_OBJECTIVES)}"
        )
    model.base_score = None  # the file's has an entry for each class, and retraining may add the reserved one
    return model
