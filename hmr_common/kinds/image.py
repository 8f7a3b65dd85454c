"""Images: rows that are grids of 8-bit pixels, all of one agreed size."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median_low
from typing import Any

import numpy as np

from hmr_common.data.dataset import Dataset, Query
from hmr_common.data.images.image_set import Images, image_queries
from hmr_common.data.readers.npz import holds_table
from hmr_common.data.readers.parquet import is_parquet_folder
from hmr_common.errors import InputError
from hmr_common.graphs.building import Graph, integers
from hmr_common.kinds.base import InputKind
from hmr_common.rows import PIXELS, Array, Rows, key_of
from hmr_common.schema import ImageShape, Profile, Schema
from hmr_common.settings import PartySettings, Policy, Reading

DEFAULT_IMAGE_SIDE = 32
# How far a distortion may move each entry of the affine map [[1, 0, 0], [0, 1, 0]], on a grid that runs from -1 to 1.
# There are no flips: they change the meaning of a character.
DISTORTION = ((0.15, 0.2, 0.15), (0.2, 0.15, 0.15))
_PUBLIC_VIEW_SIDE = 8
_FEWEST_SHADES = 16


class FlatPixels:
    """An image as one row of numbers in [0, 1]."""

    def __call__(self, rows: Rows) -> Array:
        return np.asarray(rows.inputs[PIXELS].reshape(len(rows), -1) / np.float32(255))

    def emit(self, graph: Graph) -> str:
        return graph.op("Div", graph.op("Reshape", graph.floats(PIXELS), integers(0, -1)), 255.0)


class Planes:
    """Images for a network. They stay 8-bit here, and become (n, channels, height, width) a batch at a time."""

    def __call__(self, rows: Rows) -> Array:
        return rows.inputs[PIXELS]

    def emit(self, graph: Graph) -> str:
        return graph.op("Div", graph.op("Transpose", graph.floats(PIXELS), perm=[0, 3, 1, 2]), 255.0)


class ImageKind(InputKind):
    plural = "images"
    default_model = default_network = "cnn"
    has_columns = False

    def __init__(self, schema: Schema) -> None:
        super().__init__(schema)
        assert schema.image
        self._image = schema.image

    @staticmethod
    def is_at(path: Path) -> bool:
        if path.is_dir():
            return not is_parquet_folder(path)
        return path.suffix.lower() == ".npz" and not holds_table(path)

    @staticmethod
    def describes(description: Profile | Schema) -> bool:
        return description.image is not None

    @staticmethod
    def open(settings: PartySettings, notes: list[str]) -> Dataset:
        return Images(settings, notes)

    @staticmethod
    def agree(profiles: Sequence[Profile]) -> dict[str, Any]:
        return {"image": _agree_image(profiles)}

    def in_words(self) -> str:
        return f"images of {self._image.height}x{self._image.width}"

    def queries(
        self, data: Any, reading: Reading, notes: list[str], keep: Sequence[str], labelled: bool
    ) -> Iterator[Query]:
        return image_queries(data, self.schema, reading, keep, labelled, notes)

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {PIXELS: (self._image.height, self._image.width, self._image.channels)}

    def probe(self, count: int) -> Rows:
        return Rows({PIXELS: np.random.default_rng(0).integers(0, 256, (count, *self.shapes[PIXELS])).astype(np.uint8)})

    def row_keys(self, rows: Rows) -> Array:
        return np.array([key_of(image.tobytes()) for image in rows.inputs[PIXELS]], np.uint64)

    def flat_view(self, own: Rows, shareable: Rows, policy: Policy) -> FlatPixels:
        return FlatPixels()

    def network_view(self, own: Rows, shareable: Rows, policy: Policy) -> Planes:
        return Planes()

    def emit_public_view(self, graph: Graph) -> tuple[str, int]:
        """A coarse grey grid."""
        height, width = self._image.height, self._image.width
        block = [max(1, side // _PUBLIC_VIEW_SIDE) for side in (height, width)]
        grey = graph.op("ReduceMean", Planes().emit(graph), integers(1))
        coarse = graph.op("Flatten", graph.op("AveragePool", grey, kernel_shape=block, strides=block))
        return coarse, (height // block[0]) * (width // block[1])

    def mixed(self, rows: Rows, others: Rows, share: Array, rng: np.random.Generator) -> Rows:
        weight = share[..., None, None].astype(np.float32)
        blend = (1 - weight) * rows.inputs[PIXELS] + weight * others.inputs[PIXELS]
        return Rows({PIXELS: np.rint(blend).astype(np.uint8)})

    def distorted(self, rows: Rows, copies: int, rng: np.random.Generator) -> Rows:
        """Each image under small random affine maps."""
        from scipy.ndimage import affine_transform

        pixels = np.repeat(rows.inputs[PIXELS], copies, axis=0)
        sides = np.array(pixels.shape[1:3])
        centre = (sides - 1) / 2
        stretch, shift = np.array(DISTORTION)[:, :2], np.array(DISTORTION)[:, 2] / 2  # the shift as a share of a side
        for image in pixels:
            matrix = np.eye(2) + rng.uniform(-1, 1, (2, 2)) * stretch
            offset = centre - matrix @ centre + rng.uniform(-shift, shift) * sides
            for plane in image.transpose(2, 0, 1):
                plane[:] = affine_transform(plane, matrix, offset, order=1, mode="nearest")
        return Rows({PIXELS: pixels})


def default_size(height: int, width: int) -> tuple[int, int]:
    """Give the size to which such images are shrunk, unless a party or its model asks for another."""
    shrink = min(1.0, DEFAULT_IMAGE_SIDE / max(height, width))
    return max(4, round(height * shrink)), max(4, round(width * shrink))


def _large_enough(size: tuple[int, int], profiles: Sequence[Profile]) -> tuple[int, int]:
    """Raise a size until no party's own model loses any detail. Each model's graph then resizes to its own.

    It never goes beyond the parties' images, since to enlarge them and shrink them again would blur them. To shrink
    them twice blurs them too, so where a model is to get smaller images than the agreed ones, those are made larger.
    """
    needs = np.array([(p.model_size[0], p.model_size[-1]) for p in profiles if p.model_size])
    if not len(needs):
        return size
    wanted = np.maximum(size, needs.max(axis=0))
    largest = np.max([(p.image.height, p.image.width) for p in profiles if p.image], axis=0)
    height, width = np.minimum(wanted if (needs == wanted).all() else 2 * wanted, largest).tolist()
    return height, width


def _agree_image(profiles: Sequence[Profile]) -> ImageShape:
    shapes = {p.party: p.image for p in profiles if p.image}
    fixed = {p.party: (p.image.height, p.image.width) for p in profiles if p.image and p.image_size_fixed}
    if len(set(fixed.values())) > 1:
        raise InputError(f"the parties ask for different image sizes: {fixed}; give them one image_size")
    height = median_low(shape.height for shape in shapes.values())
    width = median_low(shape.width for shape in shapes.values())
    height, width = next(iter(fixed.values()), _large_enough(default_size(height, width), profiles))
    channels = max(shape.channels for shape in shapes.values())
    return ImageShape(height=height, width=width, channels=channels, pixel_range=_agree_range(shapes))


def _agree_range(shapes: dict[str, ImageShape]) -> tuple[float, ...]:
    """One that holds every party's. It must leave each party enough shades of grey."""
    ranges = {party: shape.pixel_range for party, shape in shapes.items() if shape.pixel_range}
    if not ranges:
        return ()
    low, high = min(ends[0] for ends in ranges.values()), max(ends[-1] for ends in ranges.values())
    if any(256 * (ends[-1] - ends[0]) <= _FEWEST_SHADES * (high - low) for ends in ranges.values()):
        each = ", ".join(f"{ends[0]:g} to {ends[-1]:g} at {party!r}" for party, ends in ranges.items())
        raise InputError(
            f"the parties' pixels are on different scales: {each}. Rescale them, or give all the same --pixel-range"
        )
    return low, high
