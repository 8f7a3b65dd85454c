"""The joint model, which the parties train together, and how it is mixed with what their own models say.

    log P(y) = trust * log(own models(y) + floor) + the joint model's logit for y + a constant

The logits already carry their fitted weights. A class that the joint model lacks keeps the probability that it had.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from hmr_common import limits
from hmr_common.errors import Refused
from hmr_common.model.arrays import Feed, Layers, Matrix, logits_of, pack, softmax, unpack
from hmr_common.records import Record
from hmr_common.rows import Array
from hmr_common.settings import Finite

FLOOR = 1e-4  # so that the joint model can overrule a gate that is sure and wrong
MOST_TRUST = 4.0
_MOST_LAYERS = 4


class Losses(NamedTuple):
    """The mean log loss on the check rows."""

    own_models: Finite
    mix: Finite


class _Header(Record):
    sources: tuple[Feed, ...] = Field(min_length=1, max_length=limits.PARTIES)
    classes: tuple[Annotated[int, Field(ge=0, lt=limits.CLASSES)], ...] = Field(min_length=2)
    depths: tuple[Annotated[int, Field(ge=1, le=_MOST_LAYERS)], ...] = Field(min_length=1, max_length=2)
    trust: float = Field(ge=0, le=MOST_TRUST)
    losses: Losses


@dataclass(frozen=True)
class Joint:
    """A linear model, a small network, or both. They read the embeddings in `sources`, and their logits add up."""

    sources: tuple[Feed, ...]
    classes: tuple[int, ...]  # their numbers in the schema
    members: Sequence[Layers]
    trust: float
    losses: Losses

    @property
    def bases(self) -> list[str]:
        return [source.base for source in self.sources]

    def logits(self, features: Matrix) -> Matrix:
        return reduce(np.add, [logits_of(layers, features) for layers in self.members])

    def mixed_into(self, probabilities: Matrix, logits: Matrix) -> Matrix:
        """`probabilities` are the own models', for all the schema's classes."""
        known, mixed = probabilities[:, self.classes], probabilities.copy()
        shares = softmax(self.trust * np.log(known + FLOOR) + logits)
        mixed[:, self.classes] = shares * known.sum(axis=1, keepdims=True)
        return mixed

    def to_bytes(self) -> bytes:
        layers = (layer for member in self.members for layer in member)
        arrays = {f"layer{number}": np.vstack(layer).astype(np.float32) for number, layer in enumerate(layers)}
        depths = tuple(map(len, self.members))
        header = _Header(
            sources=self.sources, classes=self.classes, depths=depths, trust=self.trust, losses=self.losses
        )
        return pack(arrays, **header.model_dump())

    @staticmethod
    def from_bytes(content: bytes) -> "Joint":
        arrays, fields = unpack(content)
        try:
            header = _Header.model_validate(fields)
            stacked = iter([arrays[f"layer{number}"] for number in range(sum(header.depths))])
            members = [[next(stacked) for _ in range(depth)] for depth in header.depths]
            fits = all(_fits(member, header) for member in members)
        except (KeyError, ValueError):
            raise Refused("a joint model lacks one of its arrays or fields") from None
        if not fits or list(header.classes) != sorted(set(header.classes)):
            raise Refused("a joint model's arrays do not fit together")
        layers = [[(array[:-1], array[-1]) for array in member] for member in members]
        return Joint(header.sources, header.classes, layers, header.trust, header.losses)


def _fits(member: Sequence[Array], header: _Header) -> bool:
    """Each array is a layer's weights, with its bias as a last row."""
    inputs, outputs = zip(*(array.shape for array in member), strict=True)
    widths = [sum(len(source.columns) for source in header.sources), *outputs]
    is_chained = [count - 1 for count in inputs] == widths[:-1]
    return is_chained and widths[-1] == len(header.classes) and max(widths[:-1]) <= limits.JOINT_WIDTH
