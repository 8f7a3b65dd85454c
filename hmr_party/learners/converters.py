"""Users' estimators into ONNX, through skl2onnx and onnxmltools."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import onnx

from hmr_common.kinds.base import View
from hmr_common.model.graphs import ML_OPSET, OPSET, Graph
from hmr_common.rows import NUMBERS
from hmr_party.learners.base import CannotExport, Setup
from hmr_party.learners.raw import RawColumns


def _register_boosters(model: Any) -> None:
    from skl2onnx import update_registered_converter
    from skl2onnx.common.shape_calculator import calculate_linear_classifier_output_shapes as shapes

    last = model.steps[-1][1] if hasattr(model, "steps") else model
    library = type(last).__module__.partition(".")[0]
    if library == "xgboost":
        from onnxmltools.convert.xgboost.operator_converters.XGBoost import convert_xgboost as convert
    elif library == "lightgbm":
        from onnxmltools.convert.lightgbm.operator_converters.LightGbm import convert_lightgbm as convert
    else:
        return
    options = {"nocl": [True, False], "zipmap": [True, False, "columns"]}
    update_registered_converter(type(last), f"Hmr{type(last).__name__}", shapes, convert, options=options)


@contextmanager
def _booleans_as_integers() -> Iterator[None]:
    """skl2onnx puts booleans in the integer lists of tree nodes, which protobuf 7 no longer accepts."""
    original = onnx.helper.make_attribute

    def make_attribute(key: str, value: Any, *arguments: Any, **options: Any) -> onnx.AttributeProto:
        if key == "nodes_missing_value_tracks_true":
            value = [int(flag) for flag in value]
        return original(key, value, *arguments, **options)

    onnx.helper.make_attribute = make_attribute
    try:
        yield
    finally:
        onnx.helper.make_attribute = original


def emit_estimator(graph: Graph, model: Any, view: View, setup: Setup) -> str:
    """Returns the name of the probabilities."""
    from skl2onnx import convert_sklearn
    from skl2onnx.common.data_types import FloatTensorType, StringTensorType

    if not hasattr(model, "predict_proba"):
        raise CannotExport("it gives no probabilities")
    if isinstance(view, RawColumns) and (not view.numeric or "ColumnTransformer" in repr(getattr(model, "steps", ""))):
        kinds = [FloatTensorType if kind == NUMBERS else StringTensorType for kind, _ in view.places.values()]
        inputs = [(name, kind([None, 1])) for name, kind in zip(view.names, kinds, strict=True)]
        feeds = view.emit_each(graph)
    else:
        inputs = [("x", FloatTensorType([None, view(setup.kind.probe(1)).shape[1]]))]
        feeds = [view.emit(graph)]
    logging.getLogger("skl2onnx").setLevel(logging.ERROR)
    try:
        _register_boosters(model)
        with warnings.catch_warnings(action="ignore"), _booleans_as_integers():
            opsets = {"": OPSET, "ai.onnx.ml": ML_OPSET}
            converted = convert_sklearn(model, "model", inputs, target_opset=opsets, options={"zipmap": False})
        outputs = graph.include(converted, dict(zip((i.name for i in converted.graph.input), feeds, strict=True)))
    except Exception as error:  # a converter can fail in any way
        raise CannotExport("it has no ONNX converter that works") from error
    return graph.floats(list(outputs.values())[-1])
