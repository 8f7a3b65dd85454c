"""How much noise a figure from held-back labels gets, and whose figures may be shown by themselves.

Theory of operation. Someone who knows the cells of a party's held-back rows knows what the models say of them, and can
test any labelling against a figure. What is in doubt is the labels' entropy: some 10 bits for 13 rows, and only 25 for
200 rows with 4 deaths. An exact figure has more bits than that, and a few dozen rounded ones have too.

A figure with Gaussian noise of k times its standard error carries about log2(1 + 1 / k**2) / 2 bits, however it is
searched. So k is set from the doubt of all the rows among which the party's are hidden. A figure that rests on one row,
as the difference between two like models can, gets noise of more than that row. benchmarks/labels.py measures both.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import entr

from hmr_common.measures.judging import ACCURACY
from hmr_common.protocol.messages import Measurement, Pledge
from hmr_common.rows import Array

PUBLIC_DOUBT = 200  # bits, from which a party's own figures are shown
ROW_NOISE = 1.5  # the least noise in a total, in rows
_EVEN_DOUBT = 30  # bits, at which the noise is as large as the standard error
_LEAST_RATIO, _MOST_RATIO = 0.25, 3.0
_ERROR_NOISE = 0.4  # in the logarithm of a variance, at a ratio of 1


def doubt_about(probabilities: Array, class_rows: Array, cases: float) -> float:
    """The entropy of that many cases' labels, in bits. It rests on no held-back label, so it gives none away.

    A model with class weights overstates it, so the training rows' classes, `class_rows`, bound it too.
    """
    by_the_model = entr(probabilities).sum(axis=1).mean()
    by_the_rates = entr(class_rows / class_rows.sum()).sum()
    bits = cases * min(by_the_model, by_the_rates) / math.log(2)
    return round(2 ** (math.floor(2 * math.log2(max(bits, 1))) / 2), 1)  # in half octaves


class Labels(NamedTuple):
    """Those behind a figure, where they are not all of a party's held-back labels."""

    cases: int
    doubt: float


class Blur:
    """The noise that one party adds to its part of a figure. `others` add their own parts, and their own noise.

    Any one of those may be the attacker, who takes its own part off, so the one that would help most does not count.
    """

    def __init__(self, own: Pledge | Labels, others: Sequence[Pledge]) -> None:
        self._own = own
        # A far larger party has a far smaller error, and so hides little in a mean over the parties.
        alike = sorted(min(other.doubt, 2 * own.doubt) for other in others if other.cases <= 2 * own.cases)[:-1]
        self._alike = 1 + len(alike)
        # Few rows need more than their share of noise, since a few bits then settle single labels.
        ratio = (_EVEN_DOUBT / (own.doubt + sum(alike))) ** 0.75
        self.ratio = min(max(ratio, _LEAST_RATIO), _MOST_RATIO)

    def count_noise(self) -> float:
        """For a count of right answers that no third party's rows hide. Its variance is about doubt / 4."""
        return max(self.ratio * math.sqrt(self._own.doubt) / 2, ROW_NOISE)

    def measurement(self, exact: Measurement, rng: np.random.Generator) -> Measurement:
        """With noise in its value and in its error. The error takes the noise in."""
        spread = exact.error
        if exact.measure == ACCURACY:  # most of its error can lie in which rows there are, which is no secret
            spread = min(spread, math.sqrt(self._own.doubt) / self._own.cases)
        noise = max(self.ratio * spread, ROW_NOISE / math.sqrt(self._alike) / self._own.cases)
        jitter = _ERROR_NOISE * self.ratio
        # An error that is too small costs more coverage than one as much too large wins, so the jitter leans upwards.
        variance = (exact.error**2 + noise**2) * rng.lognormal(jitter**2 / 2, jitter)
        value = exact.value + rng.normal(0, noise)
        return exact.but(value=value, error=math.sqrt(variance), freedom=freedom_for(self._own.doubt))


def freedom_for(doubt: float) -> int:
    """The exact degrees of freedom would count the cases of a rare outcome. Each of those is worth about five bits."""
    return int(min(max(doubt / 5, 8), 128))
