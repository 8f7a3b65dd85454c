"""The model of a private run with `joint`: logistic regression, by gradient descent on noised means.

scaling     each number's centre and spread, and with enough rows how the features vary together
descent     the weights, from clipped gradients (Abadi and others, 2016)
risks       a slope and a bias for each class, since clipping and shrinking both distort the probabilities
"""

import math
from dataclasses import dataclass

import numpy as np

from hmr_common.model.arrays import softmax
from hmr_common.rows import Array
from hmr_party.fitting.class_rates import Rates
from hmr_party.masked_sums.shares import Steps
from hmr_party.methods.private import scaling
from hmr_party.methods.private.coordinates import Coordinates
from hmr_party.methods.private.means import NoisedMeans
from hmr_party.methods.private.model import Pooled

# Shares of the rounds' privacy budget. The descent gets what these and the scaling leave.
_SLOPE_ROUNDS, _ROUGH_RATE_SHARE, _SLOPE_SHARE = 3, 0.005, 0.01
_RATE_SHARES = (0.01, 0.025, 0.05)
_RISK_SHARES = (*_SLOPE_ROUNDS * (_ROUGH_RATE_SHARE, _SLOPE_SHARE), *_RATE_SHARES)
ROUNDS = scaling.ROUNDS + 41 + len(_RISK_SHARES)

_CLIP = 0.6  # the longest gradient of one row, in typical lengths of a row
_CONSTANT = 0.35  # the feature that the bias multiplies, likewise
_MOMENTUM = 0.7
_AVERAGED = 0.65  # the last versions, as a share of all. Their mean has less noise than any one
_NOISE_A_STEP = 0.24  # how far noise alone may move a weight in one round
_NOISE_A_WEIGHT = 0.3  # or, if that is more, this share of the weights' present size
_LONGEST_STEP = 40.0  # over the loss's curvature, which is what limits a step when there is little noise
_FOCUS = 0.7  # the power of a feature's weight to which the feature is stretched
_FAR_LOGIT = 4.0  # one row's pull on the slope is cut off at this
_SLOPE_PRIOR, _RATE_PRIOR = 0.2, 0.7  # how far the slope and a class's log rate are expected to be off


def clipped_gradient(x: Array, errors: Array, clip: float) -> Array:
    """The sum over the rows. A row's gradient is the outer product of its features and its errors."""
    lengths = np.linalg.norm(x, axis=1) * np.linalg.norm(errors, axis=1)
    return np.asarray(x.T @ (errors * (clip / np.maximum(lengths, clip))[:, None]))


class _Optimiser:
    """Descent with momentum. A model has a row for each feature, and a last one for the bias."""

    def __init__(self, variances: Array, shares: Array, noise: float) -> None:
        """`noise` is the standard deviation in each number of a gradient."""
        self._variances, self._noise = variances, noise
        # At the start the loss bends by at most this, so a rare outcome gets the long steps that it needs.
        self._curvature = np.linalg.eigvalsh(np.diag(shares) - np.outer(shares, shares))[-1]
        self._velocity, self._summed, start = np.zeros((3, len(variances) + 1, len(shares)))
        self._drift = 0.0  # how far noise alone would have moved a feature's weights
        self.stretch = np.ones(len(start))  # of each feature, before a row's gradient is clipped
        self.versions = [start]

    def step(self, gradient: Array) -> None:
        # Errors add up to 0 over the classes, so whatever a feature's gradient adds up to is noise.
        gradient = gradient - gradient.mean(axis=1, keepdims=True)
        size = math.sqrt((self.versions[-1][:-1] ** 2).mean())
        rate = min(_LONGEST_STEP / self._curvature, max(_NOISE_A_STEP, _NOISE_A_WEIGHT * size) / self._noise)
        self._velocity += (1 - _MOMENTUM) * (gradient - self._velocity)
        self._summed -= rate * self._velocity
        # Each feature's weights are shrunk by as much as noise alone would have moved them (Xiao, 2010).
        self._drift = math.hypot(self._drift, rate * self._noise * math.sqrt(gradient.shape[1] - 1))
        kept = (1 - self._drift / (np.linalg.norm(self._summed, axis=1) + 1e-12)).clip(0)
        kept[-1] = 1
        self.versions.append((kept * self.stretch)[:, None] * self._summed)

    def focus(self) -> None:
        """Give the features that have proved to matter more of a row's length, and so less of the noise."""
        sizes = np.linalg.norm(self._summed, axis=1)[:-1] * self.stretch[:-1]
        stretch = np.hypot(sizes, self._drift) ** _FOCUS
        stretch = np.r_[stretch / math.sqrt(stretch**2 @ self._variances), 1]
        change = (stretch / self.stretch)[:, None]
        self._summed, self._velocity, self.stretch = self._summed / change, self._velocity * change, stretch


@dataclass(frozen=True)
class Descent:
    """All in it but `x` and `y` comes from the published statistics."""

    pooled: Pooled
    x: Array  # in `Coordinates`, with NaN for a missing number
    y: Array  # by their numbers in the schema
    classes_are_shared: bool  # if a class is at one party alone, a gap could give that party away, and so the class

    @property
    def _shares(self) -> Array:
        return np.asarray(self.pooled.counts.sum(axis=0) / self.pooled.counts.sum())

    def _errors(self, logits: Array) -> Array:
        """No row's are longer than root 2. The logits are without the classes' shares."""
        errors = softmax(logits + np.log(self._shares))
        errors[np.arange(len(self.y)), self.y] -= 1
        return errors

    def steps(self, means: NoisedMeans) -> Steps[dict[str, Array]]:
        """Gives the arrays of a `Discriminant`, by name."""
        schema = self.pooled.schema
        reads_gaps = self.classes_are_shared and bool(schema.numbers)
        scaled = yield from scaling.find_scaling(self.x, Coordinates(schema), means, reads_gaps)
        x, whitening = scaled(self.x), None
        rounds, share = ROUNDS - scaling.ROUNDS - len(_RISK_SHARES), 1 - scaling.SHARE - sum(_RISK_SHARES)
        if scaling.whitening_pays(x.shape[1], means):
            whitening = yield from scaling.find_whitening(x, means)
            x, rounds, share = x @ whitening, rounds - 1, share - scaling.WHITENING_SHARE

        model = yield from self._descend(x, scaled.variances, means, rounds, share / rounds)
        slope, bias = yield from self._mend_risks(x @ model[:-1], _CONSTANT * model[-1], means)
        weights = slope * (model[:-1] if whitening is None else whitening @ model[:-1]) / scaled.scale[:, None]
        weights, of_flags = np.split(weights, [len(scaled.centre)])
        of_gaps = np.zeros((len(schema.numbers), len(bias)))
        of_gaps[scaled.with_gaps] = of_flags
        bias = bias - scaled.gap_rates @ of_flags
        return {"fill": scaled.centre, "reach": scaled.reach, "weights": weights, "of_gaps": of_gaps, "bias": bias}

    def _descend(self, x: Array, variances: Array, means: NoisedMeans, rounds: int, share: float) -> Steps[Array]:
        x = np.c_[x, np.full(len(x), _CONSTANT)]
        optimiser = _Optimiser(variances, self._shares, means.noise(_CLIP, share))
        for number in range(rounds):
            gradient = clipped_gradient(x * optimiser.stretch, self._errors(x @ optimiser.versions[-1]), _CLIP)
            optimiser.step((yield from means.of(gradient, _CLIP, share)))
            if number in (rounds // 4, rounds // 2):
                optimiser.focus()
        return np.asarray(np.mean(optimiser.versions[-round(_AVERAGED * rounds) :], axis=0))

    def _mend_risks(self, logits: Array, bias: Array, means: NoisedMeans) -> Steps[tuple[float, Array]]:
        """A factor for the logits, and a new bias for each class. Each affects the other, so they alternate."""
        slope = 1.0
        for _ in range(_SLOPE_ROUNDS):
            bias = bias + (yield from self._rate_correction(slope * logits + bias, means, _ROUGH_RATE_SHARE))
            slope *= yield from self._slope(slope * logits, bias, means)
        for count, share in enumerate(_RATE_SHARES, 1):
            # Each round counts by its precision against those before it, which a step has only roughly followed.
            weight = math.sqrt(share / sum(_RATE_SHARES[:count]))
            bias = bias + weight * (yield from self._rate_correction(slope * logits + bias, means, share))
        return slope, bias

    def _rate_correction(self, logits: Array, means: NoisedMeans, share: float) -> Steps[Array]:
        """Give what to add to each class's bias, less what noise could explain."""
        own = Rates.of(logits + np.log(self._shares), self.y, np.ones(len(self.y)))
        excess = yield from means.of(own.excess, math.sqrt(2), share)  # the length of one row's errors is under that
        rates = Rates(self._shares, self._shares + excess - excess.mean())
        noise = means.noise(math.sqrt(2), share) / self._shares
        return np.asarray(rates.correction(most=3) * _RATE_PRIOR**2 / (_RATE_PRIOR**2 + noise**2))

    def _slope(self, logits: Array, bias: Array, means: NoisedMeans) -> Steps[float]:
        """One step of Newton's method on a factor for the logits, shrunk by how much noise the step has."""
        risks = softmax(logits + bias + np.log(self._shares))
        centred = logits - (risks * logits).sum(axis=1, keepdims=True)
        gradients = -centred[np.arange(len(self.y)), self.y].clip(-_FAR_LOGIT, _FAR_LOGIT)
        curvatures = (risks * centred**2).sum(axis=1).clip(0, _FAR_LOGIT / 2)
        sums, sensitivity = np.array([gradients.sum(), curvatures.sum()]), math.hypot(_FAR_LOGIT, _FAR_LOGIT / 2)
        gradient, curvature = yield from means.of(sums, sensitivity, _SLOPE_SHARE)
        curvature, noise = max(curvature, 0), means.noise(sensitivity, _SLOPE_SHARE)
        return math.exp(np.clip(-gradient * curvature / (curvature**2 + (noise / _SLOPE_PRIOR) ** 2), -0.5, 0.5))
