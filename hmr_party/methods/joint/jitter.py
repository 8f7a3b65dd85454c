"""Secret jitter, which keeps every linear function of a joint round's total from resting on few rows.

A layer's gradient is a sum over the rows, of each row's inputs a times its errors d. So a linear function of it is

    sum over the rows of  a' V d,    for some matrix V.

Leaving out rare features cannot keep the number of its terms up. The flags of a column add up to the bias in all
rows but those with a gap, two columns may have the same gaps in all rows but one, and neighbouring ramps cancel outside
one bin. Each such relation gives a V that picks out a few rows, and no party can see which hold at the others.

So no relation is left to hold. Each input is moved by a step of secret size in enough rows, which makes a' V other than
0 in all of those. Every error gets a little noise, so that d does not cancel it, as it would in a row of another class
or at a unit that is switched off.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hmr_common.protocol.messages import Offer
from hmr_common.rows import Array
from hmr_common.settings import Policy
from hmr_party.masked_sums.rounds import rows_beside_the_largest

_ERROR_NOISE = 0.25  # as a share of the errors' own size, which adds 6% to a gradient's variance
_USUAL_MINIMUM = Policy().min_summary_rows


def cases_to_jitter(least: int, own: Offer, offers: Sequence[Offer]) -> int:
    """This party's part of the minimum, such that the parts still reach it without any one party.

    The others may have the usual minimum, so a party with a stricter one meets it alone.
    """
    if least > _USUAL_MINIMUM:
        return least
    return min(math.ceil(_USUAL_MINIMUM * own.rows / rows_beside_the_largest(offers)), _USUAL_MINIMUM)


@dataclass(frozen=True)
class Jitter:
    count: int  # of the cases in which each input is moved
    rng: np.random.Generator  # secret

    def inputs(self, x: Array, cases: Array, steps: Array | float) -> Array:
        """A copy, in which each column is moved up or down by about its step, in one row of each of `count` cases."""
        candidates = self.rng.permutation(np.unique(cases, return_index=True)[1])
        if not len(candidates):
            return x
        count, columns = min(self.count, len(candidates)), np.arange(x.shape[1])
        starts = self.rng.integers(len(candidates), size=len(columns))
        rows = candidates[(starts + np.arange(count)[:, None]) % len(candidates)]
        sizes = self.rng.uniform(0.5, 1.5, rows.shape) * self.rng.choice((-1, 1), rows.shape)
        moved = x.copy()
        moved[rows, columns] += sizes * steps
        return moved

    def noise(self, shape: tuple[int, ...], sizes: Array) -> Array:
        """For errors whose root mean squares are `sizes`. It is uniform, which is quicker to draw than normal."""
        half_width = np.float32(math.sqrt(3) * _ERROR_NOISE) * sizes.astype(np.float32)
        return np.asarray((2 * self.rng.random(shape, np.float32) - 1) * half_width)
