"""Heads, which the first release's `tuned` made where there are now gates. Stored models still predict with them."""

from dataclasses import dataclass

import numpy as np

from hmr_common import limits
from hmr_common.errors import Refused
from hmr_common.model.arrays import Feed, Layers, logits_of, softmax, unpack
from hmr_common.rows import Array


@dataclass(frozen=True)
class Head:
    """One hidden layer over the joined embeddings, with an output for each own class and the reserved one.

    The published score is (1 - P(reserved)) times the normalised geometric mean of the base's scores and
    the head's own, in which the head has the share `blend`.
    """

    FLOOR = 1e-4  # added to the base's scores, so that a class at zero can still be raised

    sources: tuple[Feed, ...]
    hidden: Array
    hidden_bias: Array
    output: Array
    output_bias: Array
    blend: float

    @property
    def layers(self) -> Layers:
        return [(self.hidden, self.hidden_bias), (self.output, self.output_bias)]

    def logits(self, features: Array) -> Array:
        return logits_of(self.layers, features)

    def scores(self, features: Array, base_scores: Array) -> Array:
        logits = self.logits(features)
        mixed = softmax(self.blend * logits[:, :-1] + (1 - self.blend) * np.log(base_scores + self.FLOOR))
        return np.asarray(mixed * softmax(logits)[:, :-1].sum(axis=1, keepdims=True))

    @staticmethod
    def from_bytes(content: bytes, classes: int) -> "Head":
        arrays, fields = unpack(content)
        try:
            head = Head(tuple(map(Feed.model_validate, fields["sources"])), blend=float(fields["blend"]), **arrays)
            width, units = head.hidden.shape
        except (KeyError, TypeError, ValueError):
            raise Refused("a head lacks one of its arrays or fields") from None
        shapes = head.hidden_bias.shape, head.output.shape, head.output_bias.shape
        if (
            not 0 < width == sum(len(source.columns) for source in head.sources) <= limits.GATE_WIDTH
            or shapes != ((units,), (units, classes + 1), (classes + 1,))
            or units > 1024
            or not 0 <= head.blend <= 1
        ):
            raise Refused("a head's arrays do not fit together")
        return head
