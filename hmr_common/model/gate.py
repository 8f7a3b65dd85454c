"""A party's gate: how much a row looks like that party's own, and the mixing of the gated parties' scores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hmr_common import limits
from hmr_common.errors import Refused
from hmr_common.model.arrays import Feed, Layers, logits_of, pack, unpack
from hmr_common.rows import Array

# A party's say for a class is exp(log(rows) + weights . evidence). These are the kinds of evidence, in order.
EVIDENCE = ("the base's score", "the network's score", "the network's gate", "the trees' gate")
FLOOR = 0.003  # added to a score before its logarithm, so that no one model can rule a class out
LEAST_LOG_SAY = -60.0  # under the highest. A say that became 0 could not be raised again by a joint model
MOST_FOREIGN = 256  # outputs
MOST_UNITS = 1024


def log_sum_exp(logits: Array) -> Array:
    """Over each row, as a column."""
    top = logits.max(axis=1, keepdims=True)
    return np.asarray(top + np.log(np.exp(logits - top).sum(axis=1, keepdims=True)))


@dataclass(frozen=True)
class Gate:
    """A small network with an output for each own class and then one or more for rows that are not the party's.

    It reads the embeddings in `sources`. `trees` names a base whose one-column embedding is a second opinion: the
    logarithm of how much denser the party's rows are at a row than made-up rows are.
    """

    sources: tuple[Feed, ...]
    layers: Layers
    trees: str = ""

    @property
    def bases(self) -> list[str]:
        return [*(source.base for source in self.sources), *filter(None, [self.trees])]

    def logits(self, features: Array) -> Array:
        return logits_of(self.layers, features)

    def opinion(self, features: Array, classes: int) -> tuple[Array, Array]:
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
        return pack(arrays, sources=[source.model_dump() for source in self.sources], trees=self.trees)

    @staticmethod
    def from_bytes(content: bytes, classes: int) -> "Gate":
        arrays, fields = unpack(content)
        try:
            sources, trees = tuple(map(Feed.model_validate, fields["sources"])), fields["trees"]
            Feed(base=trees, columns=(0,))  # checks the digest's form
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
        ):
            raise Refused("a gate's arrays do not fit together")
        return Gate(sources, [(array[:-1], array[-1]) for array in stacked], trees)


def mixed(log_says: Sequence[Array], classes: Sequence[Array], count: int, factors: Array | float = 1) -> list[Array]:
    """Each party's scores, from the logarithms of its say for each row and own class.

    A class's probability is its share of all the say. The party with the most say for it gets that probability as
    its score, and the others get less, in proportion. So the max-model predictor gives the probabilities back, and
    names the party behind each. `factors` multiply the say for each row and class.
    """
    top = np.max([log_say.max(axis=1) for log_say in log_says], axis=0)[:, None]
    says = [np.exp(np.maximum(log_say - top, LEAST_LOG_SAY)) for log_say in log_says]
    total, most = np.zeros((2, len(top), count), np.float32)
    for say, known in zip(says, classes, strict=True):
        total[:, known] += say
        most[:, known] = np.maximum(most[:, known], say)
    total *= factors
    factor = total / np.maximum(most, 1e-30) / total.sum(axis=1, keepdims=True)
    return [say * factor[:, known] for say, known in zip(says, classes, strict=True)]
