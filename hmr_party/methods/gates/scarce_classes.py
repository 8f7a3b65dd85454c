"""A class that only one small party has. Its own rows cannot show how often the combination predicts it.

So in each round of weighing, the other parties add up its probability, and its owner sets its offset.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from hmr_common.model.parts import Published
from hmr_common.rows import Array
from hmr_common.schema import Schema
from hmr_party.fitting.class_rates import Rates

_SMALL_PARTY = 250  # rows
_MOST_CLASSES = 200
_SMOOTHING = 1.0  # rows, added to each side of a ratio
_LARGEST_FACTOR = 20.0


def scarce_classes(schema: Schema, models: Sequence[Published]) -> Array:
    """Their numbers in the schema, the smallest parties' first. Only a plain table has any."""
    if schema.image or schema.encoder:
        return np.zeros(0, int)
    manifests = sorted((model.manifest for model in models), key=lambda manifest: manifest.rows)
    holders = Counter(label for manifest in manifests for label in manifest.classes)
    small = (label for manifest in manifests if manifest.rows <= _SMALL_PARTY for label in manifest.classes)
    return np.array([schema.positions[label] for label in small if holders[label] == 1][:_MOST_CLASSES], int)


def offsets_for(rates: Rates) -> Array:
    """One step of proportional fitting. A whole step of Newton's method would follow the check rows' noise."""
    return rates.correction(_SMOOTHING, _LARGEST_FACTOR)
