"""Images as a user's model was trained on them, in NumPy and as nodes of its published graph."""

from typing import Self

import numpy as np
from onnx import TensorProto
from PIL import Image

from hmr_common.errors import InputError
from hmr_common.graphs.building import Graph, integers
from hmr_common.rows import PIXELS, Array, Rows
from hmr_common.schema import ImageShape
from hmr_common.settings import Expects

PLANES = Expects(layout="first", range=(0, 1))  # what a network gets, where nothing says otherwise
FLAT = Expects(layout="last", range=(0, 1))  # an estimator
BYTES = Expects(layout="last", range=(0, 255))  # any other object
_TO_GREY = np.array([[19595], [38470], [7471]]) / 2**16  # ITU-R 601's luma, in Pillow's fixed point
_FIXED_POINT = 2**22  # of the weights with which Pillow resizes 8-bit images
_CHUNK = 32  # images at a time, since resizing is done in double precision


def resized_shape(image: ImageShape, expects: Expects) -> tuple[int, int]:
    """Give the height and width that images are resized to, before any crop."""
    if isinstance(expects.resize, int):
        shorter = min(image.height, image.width)
        return expects.resize * image.height // shorter, expects.resize * image.width // shorter
    return expects.resize or expects.size or (image.height, image.width)


def _resampling(side: int, resized: int, kept: int, interpolation: str) -> Array | None:
    """Give the matrix that resizes a line of pixels and keeps its middle, or None if that changes nothing.

    Resizing is linear, so Pillow's weights are what it makes of an identity matrix.
    """
    if side == resized == kept:
        return None
    identity = Image.fromarray(np.eye(side, dtype=np.int32) * _FIXED_POINT)
    weights = np.asarray(identity.resize((resized, side), Image.Resampling[interpolation.upper()])) / _FIXED_POINT
    start = (resized - kept) // 2
    return np.asarray(weights[:, start : start + kept])


class ImageInput:
    """Converts the agreed pixels to a model's colours, size, range and layout, to the same values as Pillow would."""

    def __init__(self, image: ImageShape, expects: Expects, flat: bool = False) -> None:
        """`expects` must have a layout and a range. With `flat`, each image becomes one row of numbers."""
        assert expects.range
        self.image, self.flat = image, flat
        self.size = expects.size or (image.height, image.width)
        self.channels = expects.channels or image.channels
        self.expects = expects.but(size=self.size, channels=self.channels)
        if not {len(expects.mean), len(expects.std)} <= {0, 1, self.channels}:
            raise InputError(f"in `expects`, `mean` and `std` need one number for each of {self.channels} channel(s)")
        height, width = resized_shape(image, expects)
        interpolation = expects.interpolation or "bilinear"
        # Each step multiplies one axis of (n, height, width, channels) by a matrix. Pillow takes them in this order.
        steps = {
            3: _TO_GREY if self.channels < image.channels else None,
            2: _resampling(image.width, width, self.size[1], interpolation),
            1: _resampling(image.height, height, self.size[0], interpolation),
        }
        self._steps = {axis: matrix for axis, matrix in steps.items() if matrix is not None}
        # (low + pixel (high - low) / 255 - mean) / std, as one product and one sum
        low, high = expects.range
        mean, std = np.array(expects.mean or 0.0), np.array(expects.std or 1.0)
        self._factor = np.full(self.channels, (high - low) / 255 / std, np.float32)
        self._shift = np.full(self.channels, (low - mean) / std, np.float32)

    def expecting(self, expects: Expects, image: ImageShape | None = None) -> Self:
        """Give a view of the same kind for another input, and perhaps of other images."""
        return type(self)(image or self.image, expects.over(self.expects.but(mean=(), std=())), self.flat)

    def _resized(self, pixels: Array) -> Array:
        for axis, matrix in self._steps.items():
            product = pixels.swapaxes(axis, 3) @ matrix
            pixels = np.floor(product + 0.5).clip(0, 255).astype(np.uint8).swapaxes(axis, 3)
        return pixels

    def pixels(self, rows: Rows) -> Array:
        """Give 8-bit images of the model's size and colours, as (n, height, width, channels)."""
        pixels = rows.inputs[PIXELS]
        if self._steps:
            pixels = np.concatenate([self._resized(chunk.inputs[PIXELS]) for chunk in rows.batches(_CHUNK)])
        return pixels.repeat(3, axis=3) if pixels.shape[3] < self.channels else pixels

    def __call__(self, rows: Rows) -> Array:
        values = self.pixels(rows)
        if self.flat or (self._factor != 1).any() or self._shift.any():
            values = values * self._factor + self._shift
        if self.expects.layout == "first":
            values = values.transpose(0, 3, 1, 2)
        return values.reshape(len(values), -1) if self.flat else values

    def emit(self, graph: Graph) -> str:
        values = PIXELS
        for axis, matrix in self._steps.items():
            swap = np.arange(4)
            swap[[axis, 3]] = 3, axis
            # In double precision the sums are exact, so a value that ends in a half is rounded as Pillow rounds it.
            lines = graph.op("Cast", graph.op("Transpose", values, perm=swap), to=TensorProto.DOUBLE)
            product = graph.op("MatMul", lines, graph.op("Cast", matrix, to=TensorProto.DOUBLE))
            raised = graph.op("Add", product, graph.op("Cast", 0.5, to=TensorProto.DOUBLE))
            rounded = graph.op("Clip", graph.floats(graph.op("Floor", raised)), 0.0, 255.0)
            values = graph.op("Transpose", rounded, perm=swap)
        # The factor has an entry for each of the model's channels, so this also makes three of a grey one.
        values = graph.op("Add", graph.op("Mul", graph.floats(values), self._factor), self._shift)
        if self.expects.layout == "first":
            values = graph.op("Transpose", values, perm=[0, 3, 1, 2])
        return graph.op("Reshape", values, integers(0, -1)) if self.flat else values

    def in_words(self) -> str:
        assert self.expects.range
        colours = "grey" if self.channels == 1 else "colour"
        normalised = ", normalised" if self.expects.mean or self.expects.std else ""
        return "{} images of {}x{} in {:g}..{:g}{}".format(colours, *self.size, *self.expects.range, normalised)


class NetworkInput(ImageInput):
    """For a torch module. `as_input` moves the last axis forward and divides by 255, which is allowed for here."""

    def __call__(self, rows: Rows) -> Array:
        is_plain = self.expects.range == PLANES.range and not (self.expects.mean or self.expects.std)
        if is_plain and self.expects.layout == PLANES.layout:
            return self.pixels(rows)  # a quarter of the memory
        return np.asarray(super().__call__(rows).transpose(0, 2, 3, 1) * np.float32(255))
