"""Models in XGBoost's, LightGBM's and CatBoost's own formats."""

import functools
from pathlib import Path
from typing import Any

import numpy as np

from hmr_common.errors import InputError, listing

# These give probabilities.
_XGBOOST_OBJECTIVES = ("binary:logistic", "reg:logistic", "multi:softprob", "multi:softmax")
_LIGHTGBM_OBJECTIVES = ("binary", "multiclass", "multiclassova", "cross_entropy")
_CATBOOST_OBJECTIVES = ("Logloss", "CrossEntropy", "MultiClass", "MultiClassOneVsAll")


def _check_objective(source: object, objective: str, allowed: tuple[str, ...]) -> None:
    if objective not in allowed:
        raise InputError(
            f"{source} was trained for {objective!r}, which gives no probabilities; "
            f"train it with one of {listing(allowed)}"
        )


def load_xgboost(source: Path | bytearray, name: str = "") -> Any:
    """Give an XGBClassifier, whether a classifier or a bare Booster saved the model."""
    from xgboost import XGBClassifier

    model = XGBClassifier()
    try:
        model.load_model(source)
    except (ValueError, TypeError) as error:  # XGBoost's own message holds a stack trace
        raise InputError(
            f"{name or source} is not a classifier that XGBoost's `save_model` wrote. Save a model of LightGBM or "
            "CatBoost with `save_model` in its default format, and any other with joblib"
        ) from error
    _check_objective(name or source, str(model.objective), _XGBOOST_OBJECTIVES)
    model.base_score = None  # the file's has an entry for each class, and retraining may add the reserved one
    return model


@functools.cache
def _lightgbm_classifier() -> Any:
    import lightgbm

    class LightGBM(lightgbm.Booster):
        """LightGBM loads a file as a bare Booster. This adds what HMR reads of an LGBMClassifier."""

        booster_ = property(lambda self: self)
        feature_name_ = property(lambda self: self.feature_name())
        n_features_in_ = property(lambda self: self.num_feature())
        classes_ = property(lambda self: np.arange(max(self.num_model_per_iteration(), 2)))

        def predict_proba(self, x: Any) -> Any:
            scores = np.asarray(self.predict(x))
            return np.c_[1 - scores, scores] if scores.ndim == 1 else scores

    return LightGBM


def lightgbm_from(text: str, name: object) -> Any:
    model = _lightgbm_classifier()(model_str=text)
    objective = model.dump_model(num_iteration=1).get("objective", "custom")
    _check_objective(name, objective.split()[0], _LIGHTGBM_OBJECTIVES)
    return model


def load_lightgbm(path: Path) -> Any:
    text = path.read_text("utf-8-sig")  # which also mends Windows' line ends, on which LightGBM would abort
    if "end of trees" not in text:  # as it would on this
        raise InputError(f"{path} is not a whole model that LightGBM's `save_model` wrote; save or copy it again")
    return lightgbm_from(text, path)


def load_catboost(path: Path) -> Any:
    from catboost import CatBoost, CatBoostClassifier

    objective = CatBoost().load_model(str(path)).get_all_params().get("loss_function", "custom")
    _check_objective(path, objective.partition(":")[0], _CATBOOST_OBJECTIVES)
    return CatBoostClassifier().load_model(str(path))
