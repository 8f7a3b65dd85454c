"""Where CatBoost departs from scikit-learn's ways: its copies, its categories and its export."""

import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hmr_common.errors import listing
from hmr_common.graphs.building import Graph
from hmr_common.names import column_key
from hmr_party.importers.features import Feature, as_matrix
from hmr_party.importers.onnx_file import load_onnx
from hmr_party.importers.wrappers import first_steps, is_from, parameters_of
from hmr_party.learners.base import CannotExport

_LOGGING = ("verbose", "verbose_eval", "silent", "logging_level")
_FOR_AN_EVALUATION_SET = ("use_best_model", "eval_metric", "custom_metric", "custom_loss")
_OWNERS_LABELS = ("class_names", "classes_count")
_CLASS_WEIGHTS = ("class_weights", "scale_pos_weight")
_TWO_CLASS_LOSSES = ("Logloss", "CrossEntropy")


def fitted_word_places(model: Any) -> list[int]:
    """The places of the input columns that a fitted CatBoost model, bare or wrapped, takes as categories or text."""
    readers = [step for step in first_steps(model) if is_from("catboost", step)]
    return [place for step in readers for place in (*step.get_cat_feature_indices(), *step.get_text_feature_indices())]


def fresh(model: Any, weighted: bool = True) -> Any:
    """An untrained copy that prints nothing and writes no files. scikit-learn's `clone` fails on a list of columns.

    The owner's weights for the classes have no entry for the reserved one, so a copy that must learn it is unweighted.
    """
    dropped = (*_LOGGING, *_FOR_AN_EVALUATION_SET, *_OWNERS_LABELS, *(() if weighted else _CLASS_WEIGHTS))
    parameters = {key: value for key, value in model.get_params().items() if key not in dropped}
    for key in ("loss_function", "objective"):
        if parameters.get(key) in _TWO_CLASS_LOSSES:  # CatBoost then picks one that allows for the reserved class
            del parameters[key]
    if model.is_fitted():  # its owner may have named these in `fit`. Tuples survive the cloning in a calibration.
        parameters["cat_features"] = tuple(model.get_cat_feature_indices()) or None
        parameters["text_features"] = tuple(model.get_text_feature_indices()) or None
    return type(model)(**parameters | {"verbose": False, "allow_writing_files": False})


def word_columns(model: Any, names: Sequence[str], trained: bool) -> list[str]:
    """Those of the model's input columns that CatBoost takes as categories or text."""
    if trained:
        listed: list[Any] = fitted_word_places(model)
    else:
        lists = [value for key, value in parameters_of(model) if key in ("cat_features", "text_features")]
        listed = [column for columns in lists if columns is not None for column in columns]
    keys = {column_key(column) if isinstance(column, str) else column for column in listed}
    return [name for place, name in enumerate(names) if place in keys or column_key(name) in keys]


def _with_numbered_classes(model: Any) -> Any:
    """CatBoost's export refuses labels that are booleans or floats, and the graph has no use for any."""
    model = model.copy()
    metadata = model.get_metadata()
    if "class_params" in metadata:
        classes = json.loads(metadata["class_params"])
        numbered = {"class_label_type": "Integer", "class_names": list(range(len(classes["class_names"])))}
        metadata["class_params"] = json.dumps(classes | numbered)
    return model


def emit(graph: Graph, model: Any, features: Sequence[Feature]) -> str:
    """The probabilities, from CatBoost's own export."""
    words = [features[place].column or model.feature_names_[place] for place in fitted_word_places(model)]
    if words:
        remedy = "encode those columns in a pipeline, as with OneHotEncoder, and give CatBoost numbers alone"
        raise CannotExport(f"takes {listing(words)} as categories or text, which CatBoost cannot export", remedy)
    if model.get_all_params().get("grow_policy", "SymmetricTree") != "SymmetricTree":
        raise CannotExport("has trees that CatBoost cannot export", "leave `grow_policy` at SymmetricTree")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        _with_numbered_classes(model).save_model(str(path), format="onnx")
        exported = load_onnx(path)
    outputs = graph.include(exported, {exported.graph.input[0].name: as_matrix(graph, features)})
    return list(outputs.values())[-1]
