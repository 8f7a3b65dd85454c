"""One round of a private run with `joint`: the mean of a vector over all the parties' rows, with noise.

Each party clips every row's vector to a public length, adds them up, and adds the whole noise. So its guarantee rests
neither on the masks nor on the other parties. All else in the rounds is worked out from these means.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from hmr_common.rows import Array
from hmr_party.masked_sums.shares import Share, Steps, total_in_pieces

_BOUND = 1e4  # of a number in a mean, with its noise

# Takes the next round's exact sum, the most that one row can move it, and the round's share of the rounds' privacy
# budget. Gives the noised sum.
Release = Callable[[Array, float, float], Array]


@dataclass(frozen=True)
class NoisedMeans:
    release: Release
    rows: float  # of all the parties, by their noised counts
    parties: int
    unit_noise: float  # in the total of all the parties, if one sum of sensitivity 1 spent the rounds' whole budget

    def noise(self, sensitivity: float, share: float) -> float:
        """The standard deviation in each number of such a mean."""
        return self.unit_noise * sensitivity / math.sqrt(share) / self.rows

    def of(self, exact_sum: Array, sensitivity: float, share: float) -> Steps[Array]:
        own, most = self.release(exact_sum, sensitivity, share) / self.rows, _BOUND / self.parties
        total = yield from total_in_pieces(Share(own.ravel().clip(-most, most), _BOUND, 4))
        return total.reshape(own.shape)
