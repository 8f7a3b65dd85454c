"""From the combined scores to probabilities, and to the class that each row is given."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hmr_common.errors import InputError, listing
from hmr_common.rows import Array
from hmr_common.schema import Schema

DECIMALS = 6  # of a score or a probability, as it is written
_HALF_A_STEP = 0.5 * 10**-DECIMALS


def probabilities(scores: Array) -> Array:
    """Each row scaled to sum to 1. A row of zeros becomes even."""
    lifted = scores.astype(np.float64) + 1e-12
    return np.asarray(lifted / lifted.sum(axis=1, keepdims=True))


def _probability(label: object, value: Any) -> float:
    try:
        if 0 <= (number := float(value)) <= 1:
            return number
    except (TypeError, ValueError):
        pass
    raise InputError(f"the threshold of {str(label)!r} must be a number from 0 to 1, such as 0.2, not {value!r}")


class Decision:
    """The class with the highest score, except that a class with a threshold is given when its probability reaches it.

    Of several that reach theirs, the one with the highest ratio to its threshold is given. So it is when every class
    has a threshold and none reaches it.
    """

    def __init__(self, schema: Schema, thresholds: Mapping[Any, Any] | None = None, abstain_below: float = 0) -> None:
        if not isinstance(thresholds, Mapping | None):
            raise InputError(f"a threshold needs its class, as in threshold={{{schema.classes[-1]!r}: 0.2}}")
        self._abstain_below, self._has_thresholds = abstain_below, bool(thresholds)
        self._thresholds = np.full(len(schema.classes), np.nan)
        for label, value in (thresholds or {}).items():
            if (number := schema.class_index(label)) < 0:
                raise InputError(
                    f"a threshold names the class {str(label)!r}, which the model does not know. "
                    f"Its classes are {listing(schema.classes, 20)}"
                )
            if not np.isnan(self._thresholds[number]):
                raise InputError(f"the class {schema.classes[number]!r} has two thresholds; give it one")
            self._thresholds[number] = _probability(label, value)

    def columns(self, scores: Array, classes: Array) -> Array:
        """The chosen column of each row. `classes` has each column's place in the schema."""
        if not self._has_thresholds:
            return np.asarray(scores.argmax(axis=1))
        thresholds = self._thresholds[classes]
        free = np.isnan(thresholds)
        chances = probabilities(scores)
        reached = chances >= thresholds - _HALF_A_STEP  # so that a probability written as 0.7 reaches 0.7
        ratios = chances / np.fmax(thresholds, 1e-12)
        otherwise = np.where(free, scores, -1) if free.any() else ratios
        ranking = np.where(reached.any(axis=1, keepdims=True), np.where(reached, ratios, -1), otherwise)
        return np.asarray(ranking.argmax(axis=1))

    def withholds(self, scores: Array, far: Array) -> Array:
        """Whoever asks for a least score is not given that of a far row, which is often high and means nothing."""
        return np.asarray((scores < self._abstain_below) | far if self._abstain_below else np.zeros_like(far))
