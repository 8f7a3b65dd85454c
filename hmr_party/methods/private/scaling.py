"""The first rounds of a private run with `joint`, which find the coordinates that the model is trained in.

Noise grows with the length that rows are clipped to. So every feature should use its part of that length, however
generous its declared bounds are, and however skewed its values.
"""

import math
from dataclasses import dataclass

import numpy as np

from hmr_common.rows import Array
from hmr_party.masked_sums.shares import Steps
from hmr_party.methods.private import measuring
from hmr_party.methods.private.coordinates import Coordinates
from hmr_party.methods.private.means import NoisedMeans

ROUNDS = 5
SHARE, WHITENING_SHARE = 0.07, 0.03  # of the rounds' privacy budget
_WINDOW = 2.0  # standard deviations on each side of the centre, at which a round cuts a number off
_NORMAL_DEVIATION = 1.25  # a normal distribution's standard deviation, over its mean absolute one
_MOST_NARROWING = 0.15  # of a window in one round. Five rounds then reach a ten-thousandth of the bounds
_USUAL_FILL = 0.6  # of its window, that a number reaches in a long row, once the window fits
_GAP_HEIGHT, _FLAG_HEIGHT = 0.5, 0.35  # beside the numbers. Shares and means of flags need less precision
_CUT = 3.0  # standard deviations. The model reads a number that is further out as lying there
_CUT_VARIANCE = 0.8  # of a number that is standardised and cut, on typical tables
_FLAG_SCALE = 1.5  # of a flag or an embedding, beside a standardised number
_WHITENING_RADIUS = 1.1  # in typical lengths of a row
_MOST_WHITENING_ERROR = 1.5  # in mean eigenvalues
_WHITENING_POWER = 0.35  # at 0.5 it is complete, but noise would then rule the directions in which rows barely vary


@dataclass(frozen=True)
class Scaling:
    """The features are the `Coordinates`, and then flags for gaps. A scaled row has a length of about 1."""

    centre: Array
    reach: Array  # a coordinate is cut off this far from its centre
    with_gaps: Array  # the places of the numbers that have a flag
    gap_rates: Array
    scale: Array
    variances: Array  # of the scaled features

    def __call__(self, x: Array) -> Array:
        centred = np.nan_to_num(x - self.centre).clip(-self.reach, self.reach)
        return np.asarray(np.c_[centred, np.isnan(x[:, self.with_gaps]) - self.gap_rates] / self.scale)


def find_scaling(x: Array, view: Coordinates, means: NoisedMeans, reads_gaps: bool) -> Steps[Scaling]:
    """Huber's robust centre and spread (1964). Each round moves and narrows a window about each number's values."""
    numbers, others = x[:, view.amounts], x[:, view.amounts.stop :]
    count, share = numbers.shape[1], SHARE / ROUNDS
    centre, window = np.zeros(count), np.ones(count)
    steady_cells = np.hstack([_GAP_HEIGHT * np.isnan(numbers), _FLAG_HEIGHT * others])
    steady, precision = np.zeros(steady_cells.shape[1]), 0.0
    for number in range(ROUNDS):
        inside = np.nan_to_num((numbers - centre) / window).clip(-1, 1)
        cells = np.hstack([inside.clip(0), (-inside).clip(0), steady_cells])
        radius = math.sqrt(count * (_USUAL_FILL if number else 1) ** 2 + _FLAG_HEIGHT**2 * (view.reach**2 - count))
        found = yield from means.of(measuring.clipped(cells, radius).sum(axis=0), radius, share)
        above, below, latest = np.split(found, [count, 2 * count])

        # Gaps, flags and embeddings are the same in every round, so their means are averaged.
        noise = means.noise(radius, share)
        precision += noise**-2
        steady += (latest - steady) * noise**-2 / precision
        gaps = steady[:count] / _GAP_HEIGHT
        present = (1 - np.where(gaps > 2 * precision**-0.5 / _GAP_HEIGHT, gaps, 0)).clip(0.25, 1)

        shift, spread = _shift_and_spread(above / present, below / present, math.sqrt(2) * noise / present)
        narrowing = (_WINDOW * _NORMAL_DEVIATION * spread).clip(_MOST_NARROWING, 2)
        centre = (centre + window * shift).clip(-1, 1)
        window = (window * narrowing ** (1 if number < ROUNDS - 2 else 0.6)).clip(max=2)  # the last two average noise

    centre = np.r_[centre, steady[count:] / _FLAG_HEIGHT]
    centre[view.flags] = centre[view.flags].clip(0, 1)
    measuring.shrink(centre[view.vectors], precision**-0.5 / _FLAG_HEIGHT)
    variances = _FLAG_SCALE**2 * measuring.variances_about(centre, view, rarest=0.01)
    variances[view.amounts] = _CUT_VARIANCE * present
    # That a test was not done often says as much as its result.
    with_gaps = np.flatnonzero((present < 1) & reads_gaps)
    gap_rates = gaps[with_gaps].clip(0.01, 0.99)
    variances = np.r_[variances, _FLAG_SCALE**2 * gap_rates * (1 - gap_rates)]
    deviation = np.r_[window / _WINDOW, np.full(len(variances) - count, 1 / _FLAG_SCALE)]
    reach, scale = _CUT * deviation[: view.width], deviation * math.sqrt(variances.sum())
    return Scaling(centre, reach, with_gaps, gap_rates, scale, variances / variances.sum())


def _shift_and_spread(above: Array, below: Array, noise: Array) -> tuple[Array, Array]:
    """From how far the values lie above and below a centre: how far to move it, and their mean distance from there."""
    shift = above - below
    shift *= shift**2 / (shift**2 + noise**2)  # what noise could explain counts for little
    spread = np.sqrt(((above + below).clip(0) ** 2 - shift**2).clip(0) + noise**2)
    # If all the values lie to one side, their mean distance says nothing of their spread.
    return shift, np.maximum(spread, np.abs(shift) / 4)


def _eigenvalue_noise(width: int, means: NoisedMeans) -> float:
    """Noise of deviation s in each entry of a symmetric matrix moves an eigenvalue by up to 2 s root(width)."""
    return 2 * means.noise(_WHITENING_RADIUS**2, WHITENING_SHARE) / math.sqrt(2) * math.sqrt(width)


def whitening_pays(width: int, means: NoisedMeans) -> bool:
    """The scaled rows' mean eigenvalue is 1 / width."""
    return width <= measuring.WIDEST_MOMENTS and _eigenvalue_noise(width, means) * width < _MOST_WHITENING_ERROR


def find_whitening(x: Array, means: NoisedMeans) -> Steps[Array]:
    """A matrix that makes the scaled rows' features less correlated, and keeps the rows' typical length."""
    rows, width = measuring.clipped(x, _WHITENING_RADIUS), x.shape[1]
    moments = yield from means.of(rows.T @ rows, _WHITENING_RADIUS**2, WHITENING_SHARE)
    values, vectors = np.linalg.eigh((moments + moments.T) / 2)
    values = values.clip(1e-9)
    stretch = (values + _eigenvalue_noise(width, means) + 0.1 / width) ** -_WHITENING_POWER
    stretch /= math.sqrt(stretch**2 @ values)
    return np.asarray((vectors * stretch) @ vectors.T)
