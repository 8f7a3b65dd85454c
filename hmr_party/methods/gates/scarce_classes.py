"""Classes that only one small party has. Its own rows cannot show how often the combination predicts them.

So in each round of weighing, the other parties add two sums for each such class, and its owner sets its offset.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from hmr_common.model.parts import Published
from hmr_common.rows import Array
from hmr_common.schema import Schema

_SMALL_PARTY = 250  # rows
_MOST_CLASSES = 100
_SMOOTHING = 1.0  # rows, added to each side of a ratio
_LARGEST_OFFSET = 3.0


def scarce_classes(schema: Schema, models: Sequence[Published]) -> Array:
    """Their numbers in the schema, the smallest parties' first. Only a plain table has any."""
    if schema.image or schema.encoder:
        return np.zeros(0, int)
    manifests = sorted((model.manifest for model in models), key=lambda manifest: manifest.rows)
    holders = Counter(label for manifest in manifests for label in manifest.classes)
    small = (label for manifest in manifests if manifest.rows <= _SMALL_PARTY for label in manifest.classes)
    return np.array([schema.positions[label] for label in small if holders[label] == 1][:_MOST_CLASSES], int)


def rate_sums(probabilities: Array, row_weight: float) -> Array:
    """For each column, the rows that are predicted to be of that class, and how fast that grows with an offset."""
    return np.asarray(np.stack([probabilities, probabilities * (1 - probabilities)]).sum(axis=1) * row_weight)


def offsets_for(true: Array, sums: Array) -> Array:
    """One step of Newton's method on the logarithm of each predicted rate, which is nearly linear in the offset."""
    predicted, slope = sums + _SMOOTHING
    step = np.log((true + _SMOOTHING) / predicted) * predicted / slope
    return np.asarray(step).clip(-_LARGEST_OFFSET, _LARGEST_OFFSET)
