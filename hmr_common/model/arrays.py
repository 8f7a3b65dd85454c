"""The file format of parts that are arrays of numbers, and the arithmetic that they share."""

import json
from collections.abc import Mapping, Sequence
from functools import singledispatch
from typing import Annotated, Any

import numpy as np
import safetensors.numpy
from pydantic import Field

from hmr_common import limits
from hmr_common.errors import InputError, Refused
from hmr_common.formats import Format
from hmr_common.protocol.fields import Digest
from hmr_common.records import Record
from hmr_common.rows import Array

ARRAY_FORMAT = Format()
Matrix = Any  # an array with a row for each row of input, or a `Traced` one
Layers = Sequence[tuple[Array, Array]]  # weights and bias


class Feed(Record):
    """Which columns of which base's embedding a gate or a joint model reads."""

    base: Digest
    columns: tuple[Annotated[int, Field(ge=0)], ...] = Field(min_length=1, max_length=limits.JOINT_WIDTH)


def pack(arrays: Mapping[str, Array], **fields: Any) -> bytes:
    """Arrays and a few JSON fields as one safetensors file, which holds no code."""
    header = {"hmr": json.dumps({"format": ARRAY_FORMAT.latest, **fields}, separators=(",", ":"))}
    return safetensors.numpy.save({name: np.ascontiguousarray(array) for name, array in arrays.items()}, header)


def unpack(content: bytes) -> tuple[dict[str, Array], dict[str, Any]]:
    try:
        arrays = safetensors.numpy.load(content)
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        fields = dict(json.loads(header["__metadata__"]["hmr"]))
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError, RecursionError):
        raise Refused("a part is not in HMR's array format") from None
    try:
        fields = ARRAY_FORMAT.read(fields, "a part")
    except InputError as error:
        raise Refused(str(error)) from None
    if not all(array.dtype.kind == "f" and np.isfinite(array).all() for array in arrays.values()):
        raise Refused("a part holds something other than finite numbers")
    return {name: array.astype(np.float32) for name, array in arrays.items()}, fields


def logits_of(layers: Layers, features: Matrix) -> Matrix:
    for weights, bias in layers[:-1]:
        features = features @ weights
        features += bias
        features = np.maximum(features, 0, out=features)
    return features @ layers[-1][0] + layers[-1][1]


# ONNX has one operator for each of these two, which `export` registers.


@singledispatch
def softmax(logits: Matrix) -> Array:
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


@singledispatch
def log_sum_exp(logits: Matrix) -> Array:
    """Over each row, as a column."""
    top = logits.max(axis=1, keepdims=True)
    return np.asarray(top + np.log(np.exp(logits - top).sum(axis=1, keepdims=True)))
