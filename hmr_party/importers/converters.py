"""One step of a user's estimator into ONNX, through skl2onnx."""

import importlib
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import onnx
from sklearn import linear_model
from sklearn.base import is_classifier

from hmr_common.graphs.building import ML_OPSET, OPSET, Graph
from hmr_party.learners.base import CannotExport

_REMOVED = ("PassiveAggressiveClassifier", "PassiveAggressiveRegressor")


def _import_skl2onnx() -> Any:
    """skl2onnx 1.20 imports two classes that scikit-learn 1.10 has removed. It gets empty ones while it loads."""
    absent = [name for name in _REMOVED if not hasattr(linear_model, name)]
    for name in absent:
        setattr(linear_model, name, type(name, (), {}))
    try:
        return importlib.import_module("skl2onnx")
    except Exception as error:  # beside the wrong release of a library it can fail in any way
        remedy = "install releases of skl2onnx and scikit-learn that work together"
        raise CannotExport(f"needs skl2onnx, which cannot be imported ({error})", remedy) from error
    finally:
        for name in absent:
            delattr(linear_model, name)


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


def convert(graph: Graph, step: Any, feeds: Mapping[str, tuple[str, int | None]], margins: bool = False) -> str:
    """A classifier's probabilities or `margins`, or a transformer's output.

    A feed has a width, or None if it is one text column.
    """
    skl2onnx = _import_skl2onnx()
    types = skl2onnx.common.data_types
    inputs = [
        (name, types.FloatTensorType([None, width]) if width else types.StringTensorType([None, 1]))
        for name, (_, width) in feeds.items()
    ]
    logging.getLogger("skl2onnx").setLevel(logging.ERROR)
    options = {"zipmap": False} if is_classifier(step) else {}
    if margins:
        options["raw_scores"] = True
    with _booleans_as_integers():
        opsets = {"": OPSET, "ai.onnx.ml": ML_OPSET}
        converted = skl2onnx.convert_sklearn(step, "model", inputs, target_opset=opsets, options=options or None)
    names = (value.name for value in converted.graph.input)
    outputs = graph.include(converted, dict(zip(names, (feed for feed, _ in feeds.values()), strict=True)))
    return graph.floats(list(outputs.values())[-1])
