"""Rows in the agreed schema, as the arrays that a published model takes."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
NUMBERS, TEXTS, PIXELS, VECTORS = "numbers", "texts", "pixels", "vectors"
PROSE = "prose"  # free text, until it is embedded; no model takes it


@dataclass(frozen=True)
class Rows:
    """`numbers` (float32, NaN where missing) and `texts` ("" where missing); `pixels` (uint8); `vectors` (float32)."""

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

    def texts(self) -> set[str]:
        return set(self.inputs[TEXTS].ravel()) if TEXTS in self.inputs else set()

    def fingerprint(self) -> str:
        state = hashlib.sha256()
        for name, array in sorted(self.inputs.items()):
            state.update(json.dumps(array.tolist()).encode() if name == TEXTS else np.ascontiguousarray(array).data)
        return state.hexdigest()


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


def key_of(content: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest())


def scrambled(keys: Array) -> Array:
    """64-bit keys, each mixed so that every bit depends on every other (the last step of SplitMix64)."""
    keys = (keys ^ (keys >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> 27)) * np.uint64(0x94D049BB133111EB)
    return np.asarray(keys ^ (keys >> 31))
