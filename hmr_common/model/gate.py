"""A party's gate: how much a row looks like that party's own."""

from dataclasses import dataclass, replace

import numpy as np

from hmr_common import limits
from hmr_common.errors import Refused
from hmr_common.model.arrays import Feed, Layers, Matrix, log_sum_exp, logits_of, pack, unpack

MOST_FOREIGN = 256  # outputs
MOST_UNITS = 1024
_STEEPEST = 1e3


@dataclass(frozen=True)
class Gate:
    """A small network with an output for each own class and then one or more for rows that are not the party's.

    It reads the embeddings in `sources`. `trees` names a base whose one-column embedding is a second opinion: the
    logarithm of how much denser the party's rows are at a row than made-up rows are. `confidence` is a third: the slope
    and the intercept that turn the base's confidence into such a logarithm.
    """

    sources: tuple[Feed, ...]
    layers: Layers
    trees: str = ""
    confidence: tuple[float, ...] = ()

    @property
    def bases(self) -> list[str]:
        return [*(source.base for source in self.sources), *filter(None, [self.trees])]

    def logits(self, features: Matrix) -> Matrix:
        return logits_of(self.layers, features)

    def opinion(self, features: Matrix, classes: int) -> tuple[Matrix, Matrix]:
        """Its scores among the own classes, and the log odds that the row is the party's, as a column."""
        logits = self.logits(features)
        own = log_sum_exp(logits[:, :classes])
        return np.exp(logits[:, :classes] - own), own - log_sum_exp(logits[:, classes:])

    def shifted(self, by: float, classes: int) -> "Gate":
        """With that added to its log odds for every row."""
        weights, bias = self.layers[-1]
        own = np.arange(len(bias)) < classes
        return replace(self, layers=[*self.layers[:-1], (weights, np.where(own, bias + by, bias))])

    def to_bytes(self, half: bool = False) -> bytes:
        arrays = {
            f"layer{n}": np.vstack(layer).astype(np.float16 if half else np.float32)
            for n, layer in enumerate(self.layers)
        }
        line = {"confidence": self.confidence} if self.confidence else {}
        return pack(arrays, sources=[source.model_dump() for source in self.sources], trees=self.trees, **line)

    @staticmethod
    def from_bytes(content: bytes, classes: int) -> "Gate":
        arrays, fields = unpack(content)
        try:
            sources, trees = tuple(map(Feed.model_validate, fields["sources"])), fields["trees"]
            Feed(base=trees, columns=(0,))  # checks the digest's form
            confidence = tuple(map(float, fields.get("confidence", ())))
            stacked = [arrays[f"layer{number}"] for number in range(len(arrays))]
            inputs, outputs = zip(*(array.shape for array in stacked), strict=True)
        except (KeyError, TypeError, ValueError):
            raise Refused("a gate lacks one of its arrays or fields") from None
        widths = [sum(len(source.columns) for source in sources), *outputs]
        if (
            [count - 1 for count in inputs] != widths[:-1]
            or not 0 < widths[0] <= limits.GATE_WIDTH
            or not classes < widths[-1] <= classes + MOST_FOREIGN
            or max(widths[:-1]) > MOST_UNITS
            or len(stacked) > 4
            or len(confidence) not in (0, 2)
            or not all(abs(number) < _STEEPEST for number in confidence)
        ):
            raise Refused("a gate's arrays do not fit together")
        return Gate(sources, [(array[:-1], array[-1]) for array in stacked], trees, confidence)
