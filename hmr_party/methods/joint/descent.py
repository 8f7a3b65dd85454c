"""Fitting a linear model and a network to all the parties' rows. Each party runs the same code on the same totals."""

import math
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field

import numpy as np
from scipy.special import log_softmax

from hmr_common.model.arrays import Layers, logits_of
from hmr_common.rows import Array
from hmr_party.fitting import network
from hmr_party.masked_sums.shares import Steps, part_of_a_mean
from hmr_party.methods.joint.jitter import Jitter

_MOST_LOSS = 12.0  # of one check row, such as one with a wrong label
_LINEAR_BOUND = 64.0  # of a party's mean loss, and of each number in its mean gradient
_NETWORK_BOUND = 1.0  # of the latter. It is tight, since a network's gradients go in two bytes each
_HISTORY = 12
_FIRST_PENALTY, _PENALTY_FACTOR = 0.1, 4.0
_ROUNDS_A_PENALTY = 10
_SETTLED = 1e-5  # a step that lowers the loss by less ends the rounds at that penalty
_CHECKS = 12  # of the network, evenly through its rounds
_PATIENCE = 2  # checks in a row that are worse than the best by `_CLEARLY`
_CLEARLY = 1.01
_SMOOTHING = 0.08  # the share of each new round in the running mean, once the first few are over


@dataclass(frozen=True)
class OwnRows:
    """Rows with weights that add up to 1, and the party's fraction of the mean over all the parties."""

    x: Array
    y: Array
    cases: Array
    weights: Array
    fraction: float
    jittered: Array  # `x` as it goes into sums. Of check rows only losses are added up, so theirs is `x` itself

    def loss(self, logits: Array) -> float:
        true = log_softmax(logits, axis=1)[np.arange(len(self.y)), self.y]
        return float(self.weights @ np.minimum(-true, _MOST_LOSS))


@dataclass
class _Point:
    """A linear model, with the bias as its last row, and the totals there. They are without the penalty."""

    model: Array
    loss: float
    gradient: Array
    check_loss: float

    def penalised(self, penalty: float) -> tuple[float, Array]:
        weights = _without_bias(self.model)
        return self.loss + penalty * float((weights**2).sum()) / 2, self.gradient + penalty * weights


def _without_bias(model: Array) -> Array:
    return np.vstack([model[:-1], np.zeros_like(model[-1])])


def _as_layers(model: Array) -> Layers:
    return [(model[:-1].astype(np.float32), model[-1].astype(np.float32))]


@dataclass
class Linear:
    """Logistic regression by L-BFGS (Nocedal, 1980). SciPy's cannot be paused while a round's total is awaited."""

    model: Array
    log_prior: Array
    jitter: Jitter
    penalty: float = _FIRST_PENALTY
    _history: list[tuple[Array, Array]] = field(default_factory=list)  # steps, and the changes in the gradient

    @property
    def layers(self) -> Layers:
        return _as_layers(self.model)

    def fit(self, rows: OwnRows, check: OwnRows, most_rounds: int) -> Steps[None]:
        """The penalty is lowered in steps, until the check rows' loss rises."""
        penalty, least = self.penalty, math.inf
        evaluate = self._objective(rows, check)
        point = yield from evaluate(self.model)
        for _ in range(max(most_rounds // _ROUNDS_A_PENALTY, 1)):
            point = yield from self._descend(point, penalty, evaluate)
            if point.check_loss >= least:
                return
            self.model, self.penalty, least = point.model, penalty, point.check_loss
            penalty /= _PENALTY_FACTOR

    def refit(self, rows: OwnRows, check: OwnRows) -> Steps[None]:
        evaluate = self._objective(rows, check)
        point = yield from evaluate(self.model)
        self.model = (yield from self._descend(point, self.penalty, evaluate)).model

    def _objective(self, rows: OwnRows, check: OwnRows) -> Callable[[Array], Steps[_Point]]:
        """The errors' noise is the same in every round, or its mean would cancel. So it tilts the loss by a plane."""
        shares = np.exp(self.log_prior)
        noise = self.jitter.noise((len(rows.y), len(shares)), np.sqrt(shares * (1 - shares)))
        noise -= shares * noise.sum(axis=1, keepdims=True)  # as errors do, it adds up to 0 over the classes
        tilt = np.vstack(network.gradients([(rows.jittered, noise * rows.weights[:, None])]))
        return lambda model: _evaluate(model, rows, check, tilt)

    def _descend(self, point: _Point, penalty: float, evaluate: Callable[[Array], Steps[_Point]]) -> Steps[_Point]:
        stride = 1.0
        for _ in range(_ROUNDS_A_PENALTY):
            loss, gradient = point.penalised(penalty)
            tried = yield from evaluate(point.model - stride * self._direction(gradient, penalty))
            self._history = [*self._history, (tried.model - point.model, tried.gradient - point.gradient)][-_HISTORY:]
            gain = loss - tried.penalised(penalty)[0]
            if gain > 0:
                point = tried
            if abs(gain) < _SETTLED:
                break
            stride = 1.0 if gain > 0 else stride / 2
        return point

    def _direction(self, gradient: Array, penalty: float) -> Array:
        """The two-loop recursion. The penalty's curvature is known, so the history serves every penalty."""
        pairs = [(step, change + penalty * _without_bias(step)) for step, change in self._history]
        curved = [(step, change, bend) for step, change in pairs if (bend := np.vdot(step, change)) > 1e-14]
        if not curved:
            return np.asarray(gradient / max(float(np.linalg.norm(gradient)), 1.0))
        direction, shares = gradient.copy(), []
        for step, change, bend in reversed(curved):
            shares.append(np.vdot(step, direction) / bend)
            direction -= shares[-1] * change
        _, change, bend = curved[-1]
        direction *= bend / np.vdot(change, change)
        for (step, change, bend), share in zip(curved, reversed(shares), strict=True):
            direction += (share - np.vdot(change, direction) / bend) * step
        return direction


def _evaluate(model: Array, rows: OwnRows, check: OwnRows, tilt: Array) -> Steps[_Point]:
    layers, each = _as_layers(model), np.arange(len(rows.y))
    logs = log_softmax(logits_of(layers, rows.jittered), axis=1)
    errors = np.exp(logs.clip(-30))  # denormal numbers would slow the product
    errors[each, rows.y] -= 1
    errors *= rows.weights[:, None]
    gradient = np.vstack(network.gradients([(rows.jittered, errors)])) + tilt
    loss = -rows.weights @ logs[each, rows.y] + np.vdot(tilt, model)
    own = part_of_a_mean(np.r_[loss, gradient.ravel(), 0], rows.fraction, _LINEAR_BOUND, 4)
    own.values[-1] = check.fraction * check.loss(logits_of(layers, check.x))
    total = yield own
    return _Point(model, float(total[0]), total[1:-1].reshape(model.shape), float(total[-1]))


@dataclass(frozen=True)
class Schedule:
    rounds: int
    rate: float
    decay: float
    dropout: float
    least: int  # how many of a batch's largest errors are cut to the same size


Batches = Callable[[], OwnRows]


@dataclass
class _Version:
    descent: network.AdamW
    smoothed: Layers  # a running mean of the weights, which is steadier than they are while the rate is high


class Network:
    """It is checked a dozen times, and the version with the least loss on the check rows is kept."""

    def __init__(self, layers: Layers, schedule: Schedule, jitter: Jitter, steps: Array) -> None:
        """`steps` are the features' steps for the jitter."""
        self._schedule, self._jitter, self._steps = schedule, jitter, steps
        descent = network.AdamW(layers, schedule.rounds, schedule.rate, schedule.decay)
        self._versions = [_Version(descent, deepcopy(descent.layers))]
        self._between_checks = math.ceil(schedule.rounds / _CHECKS)

    @property
    def layers(self) -> Layers:
        return self._versions[-1].smoothed

    @property
    def _done(self) -> int:
        return self._versions[-1].descent.done

    def fit(self, batches: Batches, check: OwnRows) -> Steps[None]:
        losses: list[float] = []
        while self._done < self._schedule.rounds and not _is_past_its_best(losses):
            self._versions.append(deepcopy(self._versions[-1]))
            yield from self._train(batches, min(self._done + self._between_checks, self._schedule.rounds))
            loss = np.array([check.loss(logits_of(self.layers, check.x))])
            losses += (yield part_of_a_mean(loss, check.fraction, _MOST_LOSS)).tolist()
        del self._versions[int(np.argmin(losses)) + 2 :]

    def refit(self, batches: Batches) -> Steps[None]:
        """The last third of its rounds again."""
        until = self._done
        self._versions = [self._versions[2 * (len(self._versions) - 1) // 3]]
        yield from self._train(batches, until)

    def _train(self, batches: Batches, until: int) -> Steps[None]:
        version, dropout = self._versions[-1], (self._schedule.dropout, self._jitter.rng)
        descent = version.descent
        ends = np.cumsum([array.size for array in descent.arrays])[:-1]
        while descent.done < until:
            batch = batches()
            least = self._schedule.least
            layers = network.backpropagate(descent.arrays, batch.x, batch.y, batch.weights, dropout, least)
            own = network.gradients(self._jittered(layers, batch))
            mean = np.concatenate([gradient.ravel() for gradient in own])
            total = yield part_of_a_mean(mean, batch.fraction, _NETWORK_BOUND, 2)
            pieces = np.split(total.astype(np.float32), ends)
            descent.step([piece.reshape(array.shape) for piece, array in zip(pieces, descent.arrays, strict=True)])
            version.smoothed = network.between(
                version.smoothed, descent.layers, max(_SMOOTHING, 3 / (descent.done + 2))
            )

    def _jittered(self, layers: Sequence[tuple[Array, Array]], batch: OwnRows) -> list[tuple[Array, Array]]:
        """A batch may lack the rows that were jittered for good, so it gets more of its own.

        The errors are those of the true rows, so the jitter adds only noise with a mean of 0.
        """
        jittered = []
        for depth, (inputs, errors) in enumerate(layers):
            steps = _root_mean_square(inputs.reshape(1, -1)) if depth else self._steps
            moved = self._jitter.inputs(inputs if depth else batch.jittered, batch.cases, steps)
            noise = self._jitter.noise(errors.shape, _root_mean_square(errors))
            jittered.append((moved, errors + noise))
        return jittered


def _root_mean_square(x: Array) -> Array:
    """Of each row, as a column."""
    return np.asarray(np.sqrt(np.einsum("ij,ij->i", x, x) / max(x.shape[1], 1))[:, None])


def _is_past_its_best(losses: Sequence[float]) -> bool:
    return len(losses) > _PATIENCE and min(losses[-_PATIENCE:]) > _CLEARLY * min(losses)
