"""A Keras 3 model. It runs on Keras's torch backend, and is used as an ONNX file is."""

import io
import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from hmr_common.errors import InputError
from hmr_common.graphs.building import OPSET
from hmr_common.settings import Expects
from hmr_party.importers.onnx_file import CONVERTED_FROM, EXPECTS

_FREE_SIDE = 64  # of the example, along an axis whose size may vary


def import_keras() -> Any:
    """Keras settles its backend when it is first imported. A model's file is the same for every backend."""
    before = os.environ.copy()
    os.environ.update(KERAS_BACKEND="torch", KERAS_TORCH_DEVICE="cpu")
    try:
        import keras
    finally:
        for name in ("KERAS_BACKEND", "KERAS_TORCH_DEVICE"):
            os.environ.pop(name)
            os.environ.update({name: before[name]} if name in before else {})
    return keras


def load_keras(path: Path) -> Any:
    return import_keras().saving.load_model(path, compile=False)


def _declared(model: Any) -> Expects:
    """A model that starts by dividing by 255 or 127.5 takes pixels as they are."""
    for layer in model.layers:
        if hasattr(layer, "layers"):
            return _declared(layer)
        if type(layer).__name__ == "Rescaling" and np.max(layer.scale) < 0.01:
            return Expects(range=(0, 255))
        if layer.trainable_weights:
            break
    return Expects()


def keras_as_onnx(model: Any) -> onnx.ModelProto:
    import torch

    if not isinstance(model, torch.nn.Module):
        raise InputError(
            "this Keras model runs on another backend than torch. Give its `.keras` file, in a process that has not "
            "imported Keras, or set KERAS_BACKEND=torch"
        )
    network: Any = model
    shape = getattr(network, "input_shape", None)
    if not isinstance(shape, tuple):
        raise InputError("the Keras model must have a single input, of a known shape. Start it with `keras.Input`")

    class Predicting(torch.nn.Module):
        """Keras's layers that augment images do so unless they are told not to."""

        def __init__(self) -> None:
            super().__init__()
            self.network = network

        def forward(self, x: torch.Tensor) -> Any:
            return self.network(x, training=False)

    example = torch.zeros(2, *(size or _FREE_SIDE for size in shape[1:]))
    free = {"x": {axis: f"size{axis}" for axis, size in enumerate(shape) if not axis or not size}}
    file: Any = io.BytesIO()
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        options: dict[str, Any] = {"input_names": ["x"], "dynamic_axes": free, "opset_version": OPSET}
        try:
            torch.onnx.export(Predicting(), (example,), file, dynamo=False, **options)
        except Exception as error:  # a layer can fail in any way, with pages of text
            raise InputError(
                f"torch cannot convert the Keras model to ONNX ({type(error).__name__}). "
                'Export it with `model.export("model.onnx", format="onnx")` on its own backend, and give that file'
            ) from error
    converted = onnx.load_from_string(file.getvalue())
    onnx.helper.set_model_props(converted, {CONVERTED_FROM: "Keras", EXPECTS: _declared(model).model_dump_json()})
    return converted
