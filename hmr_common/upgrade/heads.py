"""Heads, which `tuned` made in format 1 where there are now gates."""

from dataclasses import dataclass

import numpy as np

from hmr_common import limits
from hmr_common.errors import Refused
from hmr_common.model.arrays import Feed, Layers, Matrix, logits_of, softmax, unpack

_FLOOR = 1e-4  # added to the base's scores, so that a class at zero can still be raised


@dataclass(frozen=True)
class Head:
    """One hidden layer over the joined embeddings, with an output for each own class and the reserved one."""

    part: str
    sources: tuple[Feed, ...]
    layers: Layers
    blend: float

    def scores(self, features: Matrix, base_scores: Matrix) -> Matrix:
        """The geometric mean of the base's scores and its own, in which it has the share `blend`, less the reserved."""
        logits = logits_of(self.layers, features)
        mean = softmax(self.blend * logits[:, :-1] + (1 - self.blend) * np.log(base_scores + _FLOOR))
        return mean * softmax(logits)[:, :-1].sum(axis=1, keepdims=True)

    @staticmethod
    def from_bytes(part: str, content: bytes, classes: int) -> "Head":
        arrays, fields = unpack(content)
        try:
            layers = [(arrays[name], arrays[f"{name}_bias"]) for name in ("hidden", "output")]
            head = Head(part, tuple(map(Feed.model_validate, fields["sources"])), layers, float(fields["blend"]))
            width, units = arrays["hidden"].shape
        except (KeyError, TypeError, ValueError):
            raise Refused("a head lacks one of its arrays or fields") from None
        shapes = [array.shape for layer in layers for array in layer]
        if (
            not 0 < width == sum(len(source.columns) for source in head.sources) <= limits.GATE_WIDTH
            or shapes != [(width, units), (units,), (units, classes + 1), (classes + 1,)]
            or units > 1024
            or not 0 <= head.blend <= 1
        ):
            raise Refused("a head's arrays do not fit together")
        return head
