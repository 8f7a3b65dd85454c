"""Rows in the agreed schema, as the arrays that a published model takes."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmr_common import limits
from hmr_common.errors import Refused
from hmr_common.protocol import Cells
from hmr_common.schema import Schema

Array = NDArray[Any]
NUMBERS, TEXTS, PIXELS = "numbers", "texts", "pixels"


def input_shapes(schema: Schema) -> dict[str, tuple[int, ...]]:
    """The shape of one row in each input that the schema has."""
    if schema.image:
        return {PIXELS: (schema.image.height, schema.image.width, schema.image.channels)}
    widths = {NUMBERS: len(schema.numbers), TEXTS: len(schema.texts)}
    return {name: (width,) for name, width in widths.items() if width}


@dataclass(frozen=True)
class Rows:
    """`numbers` (float32, NaN where missing) and `texts` ("" where missing), or `pixels` (uint8)."""

    inputs: dict[str, Array]

    def __len__(self) -> int:
        return len(next(iter(self.inputs.values())))

    def __getitem__(self, index: slice | Array | list[int]) -> "Rows":
        return Rows({name: array[index] for name, array in self.inputs.items()})

    @staticmethod
    def join(parts: Sequence["Rows"]) -> "Rows":
        return Rows({name: np.concatenate([part.inputs[name] for part in parts]) for name in parts[0].inputs})

    def batches(self, size: int) -> Iterator["Rows"]:
        return (self[start : start + size] for start in range(0, len(self), size))

    def fingerprint(self) -> str:
        state = hashlib.sha256()
        for name, array in sorted(self.inputs.items()):
            state.update(json.dumps(array.tolist()).encode() if name == TEXTS else np.ascontiguousarray(array).data)
        return state.hexdigest()

    def to_cells(self) -> Cells:
        flat = {name: array.ravel() for name, array in self.inputs.items()}
        return Cells(
            rows=len(self),
            numbers=flat[NUMBERS].astype("<f4").tobytes() if NUMBERS in flat else b"",
            texts=tuple(flat.get(TEXTS, ())),
            pixels=flat[PIXELS].tobytes() if PIXELS in flat else b"",
        )

    @staticmethod
    def from_cells(cells: Cells, schema: Schema) -> "Rows":
        if not 1 <= cells.rows <= limits.PREDICT_ROWS or len(cells.numbers) % 4:
            raise Refused(f"a message holds 1 to {limits.PREDICT_ROWS} rows, with four bytes a number")
        flat: dict[str, Array] = {
            NUMBERS: np.frombuffer(cells.numbers, "<f4"),
            TEXTS: np.array(cells.texts, object),
            PIXELS: np.frombuffer(cells.pixels, np.uint8),
        }
        shapes = input_shapes(schema)
        for name, array in flat.items():
            expected = cells.rows * int(np.prod(shapes.get(name, 0)))
            if len(array) != expected:
                raise Refused(f"the schema calls for {expected} {name}, and the message holds {len(array)}")
        if np.isinf(flat[NUMBERS]).any():
            raise Refused("the message holds an infinite number")
        return Rows({name: flat[name].reshape(cells.rows, *shape) for name, shape in shapes.items()})

    @staticmethod
    def synthetic(schema: Schema, count: int) -> "Rows":
        """Made-up rows, for probing a model."""
        rng = np.random.default_rng(0)
        inputs: dict[str, Array] = {}
        for name, shape in input_shapes(schema).items():
            values = rng.integers(0, 256, (count, *shape))
            dtype = {NUMBERS: np.float32, PIXELS: np.uint8}.get(name)
            inputs[name] = values.astype(dtype) if dtype else values.astype(str).astype(object)
        return Rows(inputs)


@dataclass(frozen=True)
class Labelled:
    """Rows with a class number each."""

    rows: Rows
    y: Array

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, index: slice | Array | list[int]) -> "Labelled":
        return Labelled(self.rows[index], self.y[index])

    @staticmethod
    def join(parts: Sequence["Labelled"]) -> "Labelled":
        return Labelled(Rows.join([part.rows for part in parts]), np.concatenate([part.y for part in parts]))
