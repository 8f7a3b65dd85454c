"""What a model learns in place of an example, since every party can read from a model what it was trained on.

The receiver has a pool of made-up rows, and of its own that may leave. A few are landmarks. No example changes those.
An example picks the nearest landmark, and the rows around that are its surrogates. This is vector quantisation: all the
rows of a class that are nearest to one landmark give the same model.
"""

import numpy as np
from scipy.spatial.distance import cdist

from hmr_common.rows import Array

_ROWS_A_LANDMARK = 5  # with more, a landmark is too far from its examples to mend what they show
_SURROGATES = 3  # for each example; as many as a forest's leaf has rows


def surrogates_of(examples: Array, targets: Array, pool: Array, pool_targets: Array) -> tuple[Array, Array]:
    """The surrogates' places in the pool, and the example that each stands for. They have that example's target.

    Each target's first rows in the pool are its landmarks. An example whose target the pool lacks has none.
    """
    places, owners = [np.zeros(0, int)], [np.zeros(0, int)]
    for example, (row, target) in enumerate(zip(examples, targets, strict=True)):
        alike = np.flatnonzero(pool_targets == target)
        if not len(alike):
            continue
        landmarks = alike[: max(len(alike) // _ROWS_A_LANDMARK, 1)]
        landmark = landmarks[_nearest(row, pool[landmarks])[0]]
        around = alike[_nearest(pool[landmark], pool[alike])[:_SURROGATES]]
        places.append(around)
        owners.append(np.full(len(around), example))
    return np.concatenate(places), np.concatenate(owners)


def _nearest(row: Array, among: Array) -> Array:
    """Their places, nearest first."""
    return np.argsort(cdist(row[None], among)[0], kind="stable")
