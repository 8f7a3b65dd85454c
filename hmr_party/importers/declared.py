"""What a user's model says of the images that it takes, in its file or by the shapes that it accepts."""

import contextlib
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from hmr_common.errors import InputError
from hmr_common.kinds.image import default_size
from hmr_common.schema import ImageShape
from hmr_common.settings import Expects, PartySettings
from hmr_party.importers.sorts import is_estimator, is_module, is_onnx


def declared_by(model: Any) -> Expects:
    """Give what its file states. A loader may leave that on the model, as `hmr_expects`."""
    if is_onnx(model):
        from hmr_party.importers.onnx_file import declared_images

        return declared_images(model)
    return getattr(model, "hmr_expects", Expects())


def _runs(predict: Callable[[Any], object], expects: Expects, layout: str) -> bool:
    assert expects.size and expects.channels
    blank = np.zeros((2, *expects.size, expects.channels), np.uint8)
    with contextlib.suppress(Exception):  # a user's model can refuse a shape in any way
        predict(blank.transpose(0, 3, 1, 2) if (expects.layout or layout) == "first" else blank)
        return True
    return False


def _flat_width(model: Any) -> int | None:
    """Give the number of its inputs, if it takes an image as one row."""
    if is_onnx(model):
        from hmr_party.importers.onnx_file import input_shape

        shape = input_shape(model)
        return shape[1] if len(shape) == 2 else None
    if is_module(model):
        return None
    from hmr_party.importers.fitted import input_width

    return input_width(model)


def _test_of_shapes(model: Any, width: int | None) -> Callable[[Expects], bool]:
    if width:
        return lambda expects: math.prod(expects.size or ()) * (expects.channels or 1) == width
    if is_module(model):
        from hmr_party.importers.module import on_arrays

        forward = on_arrays(model)
        return lambda expects: _runs(forward, expects, "first")
    if is_onnx(model) or not hasattr(model, "predict_proba"):
        return lambda expects: True
    return lambda expects: _runs(model.predict_proba, expects, "last")


def _takes_any_shape(model: Any, settings: PartySettings) -> bool:
    """Whether it is a factory or an untrained estimator, which are made to fit the agreed images."""
    if not is_estimator(model):
        return not is_module(model) and not is_onnx(model)
    from hmr_party.importers.estimator import is_trained

    return not (is_trained(model) if settings.trained is None else settings.trained)


def settled_input(model: Any, settings: PartySettings, own: ImageShape) -> Expects:
    """Complete `expects` from the model's file, and then with the first shape like the party's own that it accepts.

    This is done before the parties agree on a size, so that what a model gets does not depend on the other parties.
    """
    known = (settings.expects or Expects()).over(declared_by(model))
    if _takes_any_shape(model, settings):
        return known
    width = _flat_width(model)
    sizes = [settings.image_size or default_size(own.height, own.width), (own.height, own.width)]
    if width:
        sizes += [(math.isqrt(width // channels),) * 2 for channels in (1, 3)]
    takes = _test_of_shapes(model, width)
    for layout, size, channels in itertools.product((None, "last"), sizes, (own.channels, 4 - own.channels)):
        candidate = known.over(Expects().but(size=size, channels=channels, layout=layout))
        if takes(candidate):
            return candidate
    if width:
        raise InputError(
            f"the model takes {width} numbers for an image, which is not height x width x channels of these. "
            "Give those of its images, as in `expects = { size = [28, 28], channels = 1 }`"
        )
    return known
