"""The joint model of an ordinary run, round by round.

    cover     which classes and features have enough rows at two parties or more
    moments   the mean of each feature, and how common each class is
    trial     a linear model and a network, without the check rows; with many classes, a discriminant alone
    weighing  what each of them, and the parties' own models, count for on the check rows
    refit     those that count, with the check rows too
    rates     a bias for each class, until the mix predicts it as often as it occurs

A gradient has a part for each class and each feature. If few rows stood behind such a part, or behind any combination
of the parts, it would show them. The cover sees to the first, and `jitter` to the second.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
from scipy.special import log_softmax

from hmr_common import limits
from hmr_common.model.arrays import Feed, Layers, logits_of
from hmr_common.model.joint import FLOOR, MOST_TRUST, Joint, Losses
from hmr_common.protocol.messages import Offer
from hmr_common.rows import Array
from hmr_party.fitting import network
from hmr_party.fitting.class_rates import Rates
from hmr_party.fitting.newton import DIGITS, Newton, Quadratic, gaussian_prior
from hmr_party.masked_sums.rounds import rows_beside_the_largest
from hmr_party.masked_sums.shares import Share, Steps, part_of_a_mean
from hmr_party.methods.gates.tuning import Tuning
from hmr_party.methods.joint.descent import Batches, Linear, Network, OwnRows, Schedule
from hmr_party.methods.joint.discriminant import Discriminant
from hmr_party.methods.joint.jitter import Jitter, cases_to_jitter

# Each row counts by a secret weight this far from 1. Otherwise, the difference between two runs' totals would be
# exactly the row that one of them lacks.
_BLUR = 0.3
_MOST_FEATURE = 1000.0
_LEAST_UNITS = 16
# With as many features as rows, the rows would be linearly independent, and some combination would pick out each.
_ROWS_A_FEATURE = 2
_FAR = 4.0  # in steps. A feature's largest values are cut to this, unless the party has its minimum of them
_LINEAR_BYTES = 24 * limits.MB  # that a party may spend on the linear model's trial
_LEAST_LINEAR_ROUNDS = 20  # if those bytes buy fewer, a discriminant takes its place
_FEW_CHECK_ROWS = 0.1  # as a share of the rows. They would not be worth a discriminant's bytes again
_WEIGHING_ROUNDS, _RATE_ROUNDS = 6, 3
_PULL = 10.0  # in log loss, towards an even mix of the own models and the joint one


@dataclass(frozen=True)
class Scored:
    """Rows, and the probability that the parties' own models would give each class if the rows were new."""

    x: Array
    y: Array
    cases: Array
    weights: Array
    own_models: Array


@dataclass(frozen=True)
class Material:
    """What one party brings. `x` and `y` are all the rows that it trains on, in the end."""

    x: Array
    y: Array  # by their numbers in the schema
    cases: Array  # a key for each row, which its copies share
    is_checked: Array  # a check row, or one that goes with one. These wait for the refit
    check: Scored
    sample: Scored  # of all the rows
    least: int  # distinct rows, behind any part of a gradient
    sources: tuple[Feed, ...]
    steps: Array  # each feature's public spread or height
    scales: Array | float  # what the features are divided by
    tuning: Tuning

    @cached_property
    def has_enough(self) -> Array:
        """For each of the schema's classes, whether the trial has the minimum of distinct rows."""
        return self._is_common(self.y[~self.is_checked], self.cases[~self.is_checked])

    @property
    def has_enough_checked(self) -> Array:
        return self._is_common(self.y[self.is_checked], self.cases[self.is_checked])

    def _is_common(self, y: Array, cases: Array) -> Array:
        distinct = np.unique(cases, return_index=True)[1]
        return np.bincount(y[distinct], minlength=self.check.own_models.shape[1]) >= self.least

    @cached_property
    def sure_rows(self) -> Array:
        """The places of the rows that are in the trial whatever the other parties have, each case once."""
        rows = np.flatnonzero(~self.is_checked & self.has_enough[self.y])
        return np.asarray(rows[np.unique(self.cases[rows], return_index=True)[1]])

    @property
    def sure_check_rows(self) -> int:
        return len(np.unique(self.check.cases[self.has_enough[self.check.y]]))


@dataclass(frozen=True)
class _Cover:
    """What this party may use, given what the others have."""

    classes: Array  # of the model, by their numbers in the schema
    of_class: Array  # for each of the schema's classes, whether its rows may be used
    of_checked: Array  # and whether its check rows may join the refit, in which they could be told from the rest
    of_feature: Array
    features: Array  # for each feature, whether the model reads it


@dataclass(frozen=True)
class Fitted:
    final: Joint
    trial: Joint  # which has not seen the check rows


class Fitting:
    """`rng` is secret. `common` gives every party the same numbers."""

    def __init__(
        self,
        material: Material,
        own: Offer,
        offers: Sequence[Offer],
        rng: np.random.Generator,
        common: np.random.Generator,
    ) -> None:
        self._material, self._own, self._offers, self._tuning = material, own, offers, material.tuning
        self._rng, self._common = rng, common
        self._fraction = own.weight / sum(offer.weight for offer in offers if offer.rows) if own.rows else 0.0
        checking = sum(offer.weight for offer in offers if offer.check_rows)
        self._check_fraction = own.weight / checking if own.check_rows else 0.0
        self._checked = sum(offer.check_rows for offer in offers)
        self._rows = sum(offer.rows for offer in offers)
        self._jitter = Jitter(cases_to_jitter(material.least, own, offers), rng)

    def steps(self) -> Steps[Fitted | None]:
        """None if the check rows say that it does not help."""
        material, cover = self._material, (yield from self._covered())
        if len(classes := cover.classes) < 2:
            return None
        in_trial = ~material.is_checked & cover.of_class[material.y]
        trial_rows = self._training_rows(in_trial, cover)
        geometry, prior = yield from self._moments(trial_rows, len(classes))
        trial_rows = geometry.applied_to(trial_rows)
        check, own_models = self._prepared(material.check, cover, geometry, self._check_fraction)

        linear = yield from self._linear(trial_rows, check, cover, prior)
        members: list[Linear | Discriminant | Network] = [linear]
        if deep := self._network(cover, prior) if isinstance(linear, Linear) else None:
            yield from deep.fit(self._batches(trial_rows, cover), check)
            members.append(deep)

        # Each is taken against the prior, so that weights which add up to more than 1 make no rare class rarer.
        logits = [np.log(own_models + FLOOR), *(logits_of(member.layers, check.x) for member in members)]
        weighing = yield from self._weighing(np.stack(logits) - prior, prior, check)
        if weighing is None:
            return None
        weights, losses = weighing

        def joint(bias: Array) -> Joint:
            weighted = [_times(w, member.layers) for w, member in zip(weights[1:], members, strict=True) if w]
            weighted[0] = _times(1, weighted[0], bias)
            layers = list(map(geometry.folded_into, weighted))
            return Joint(self._material.sources, tuple(classes.tolist()), layers, float(weights[0]), losses)

        bias = (1 - weights.sum()) * prior
        trial = joint(bias)
        in_refit = cover.of_class[material.y] & (in_trial | cover.of_checked[material.y])
        del trial_rows  # they can take hundreds of megabytes
        rows = cache(lambda: geometry.applied_to(self._training_rows(in_refit, cover)))
        if weights[1] and isinstance(linear, Linear):
            yield from linear.refit(rows(), check)
        if weights[1] and isinstance(linear, Discriminant) and self._checked > _FEW_CHECK_ROWS * self._rows:
            yield from linear.fit(rows())
        if deep and weights[2]:
            yield from deep.refit(self._batches(rows(), cover))

        # Every party that the cover counted is in these sums, with or without check rows.
        sample, own_models = self._prepared(material.sample, cover, geometry, self._fraction)
        logits = [np.log(own_models + FLOOR), *(logits_of(member.layers, sample.x) for member in members)]
        shift = yield from self._shift_to_true_rates(np.tensordot(weights, logits, 1) + bias, sample)
        return Fitted(joint(bias + shift), trial)

    def _linear(self, rows: OwnRows, check: OwnRows, cover: _Cover, prior: Array) -> Steps[Linear | Discriminant]:
        start = np.vstack([np.zeros((len(cover.features), len(prior))), prior])
        affordable = _LINEAR_BYTES // (2 * 4 * start.size)  # a share goes, and a total comes
        if affordable < _LEAST_LINEAR_ROUNDS:
            discriminant = Discriminant(prior, self._jitter, self._steps(cover) / self._material.scales)
            yield from discriminant.fit(rows)
            return discriminant
        linear = Linear(start, prior, self._jitter)
        yield from linear.fit(rows, check, min(self._tuning.joint_rounds // 3, affordable))
        return linear

    def _covered(self) -> Steps[_Cover]:
        """A class or a feature that has few rows here is used only if two other parties have enough.

        Whichever of them takes its own share off a total, the other's rows are still there.
        """
        material = self._material
        features = np.count_nonzero(material.x[material.sure_rows], axis=0) >= material.least
        enough = np.r_[material.has_enough, material.has_enough_checked, features] & (self._own.rows > 0)
        holders = np.rint((yield Share(enough.astype(float), limits.PARTIES)))
        usable, count = (enough | (holders >= 2)) & (self._own.rows > 0), len(material.has_enough)
        of_class, of_checked, of_feature = np.split(usable, [count, 2 * count])
        read = self._features_to_read(holders[2 * count :])
        return _Cover(np.flatnonzero(holders[:count]), of_class, of_checked, of_feature & read, read)

    def _features_to_read(self, holders: Array) -> Array:
        """If there are too many for the rows, those that most parties have, and then the first of each source."""
        places = np.concatenate([source.columns for source in self._material.sources])
        ranks = np.lexsort((places, -holders)).argsort()
        return np.asarray((holders > 0) & (ranks < rows_beside_the_largest(self._offers) // _ROWS_A_FEATURE))

    def _steps(self, cover: _Cover) -> Array:
        """How far the jitter moves each feature. One that no party uses stays 0."""
        return np.asarray(self._material.steps * cover.features, np.float32)

    def _own_rows(
        self, rows: Material | Scored, used: Array, cover: _Cover, fraction: float, weights: Array | float = 1
    ) -> OwnRows:
        """With the features that may be used, the model's numbers for the classes, and new secret weights."""
        x = rows.x[used].clip(-_MOST_FEATURE, _MOST_FEATURE) * cover.of_feature
        y = np.searchsorted(cover.classes, rows.y[used])
        blurred = weights * self._rng.uniform(1 - _BLUR, 1 + _BLUR, len(y))
        return OwnRows(x, y, rows.cases[used], np.asarray(blurred / blurred.sum(), np.float32), fraction, x)

    def _training_rows(self, used: Array, cover: _Cover) -> OwnRows:
        """With new jitter. A few rows that lie far out are drawn in first, or they would outweigh it."""
        material, steps = self._material, self._steps(cover)
        rows = self._own_rows(material, used, cover, self._fraction)
        sizes = np.abs(rows.x[np.unique(rows.cases, return_index=True)[1]])
        if len(sizes) >= material.least:
            far = np.maximum(np.partition(sizes, -material.least, axis=0)[-material.least], _FAR * steps)
            rows = replace(rows, x=rows.x.clip(-far, far))
        return replace(rows, jittered=self._jitter.inputs(rows.x, rows.cases, steps))

    def _moments(self, rows: OwnRows, classes: int) -> Steps[tuple["_Geometry", Array]]:
        """How to centre and scale the features, and the log of each class's share."""
        own = np.r_[rows.weights @ rows.jittered, np.bincount(rows.y, rows.weights, classes)]
        total = yield part_of_a_mean(own, rows.fraction, _MOST_FEATURE**2)
        mean, shares = np.split(total, [-classes])
        return _Geometry(mean.astype(np.float32), np.asarray(self._material.scales, np.float32)), np.log(
            shares.clip(1e-9)
        )

    def _prepared(self, rows: Scored, cover: _Cover, geometry: "_Geometry", fraction: float) -> tuple[OwnRows, Array]:
        """Those that may be used, and the own models' probabilities."""
        kept = cover.of_class[rows.y]
        own = self._own_rows(rows, kept, cover, fraction, rows.weights[kept])
        return geometry.applied_to(own), rows.own_models[kept][:, cover.classes]

    def _batch_share(self, cover: _Cover) -> float:
        """Of each party's rows. A layer's gradient can be solved for its rows if they are fewer than its inputs."""
        inputs = max(self._tuning.joint_units, int(cover.features.sum()))
        least = max(_ROWS_A_FEATURE * inputs, *(offer.least_rows for offer in self._offers))
        usual = self._tuning.joint_batch / self._rows
        return max(min(usual, 1.0), least / rows_beside_the_largest(self._offers))

    def _network(self, cover: _Cover, prior: Array) -> Network | None:
        tuning, classes, steps = self._tuning, len(prior), self._steps(cover) / self._material.scales
        second = tuning.joint_units
        first = min(second, (tuning.joint_weights - second * classes) // (len(steps) + second))
        if self._batch_share(cover) > 1 or first < _LEAST_UNITS:
            return None
        (weights, bias), middle, (last, _) = network.new_layers([len(steps), first, second, classes], self._common)
        layers = [(weights * cover.features[:, None], bias), middle, (last, prior)]
        schedule = Schedule(
            tuning.joint_rounds, tuning.joint_rate, tuning.joint_decay, tuning.joint_dropout, self._material.least
        )
        return Network(layers, schedule, self._jitter, steps)

    def _batches(self, rows: OwnRows, cover: _Cover) -> Batches:
        """Every batch has at least the policy's minimum of each class, or all of it, weighted back to its share."""
        by_class = [np.flatnonzero(rows.y == label) for label in np.unique(rows.y)]
        counts = np.array(list(map(len, by_class)), int)
        sizes = np.ceil(self._batch_share(cover) * counts).clip(self._material.least).clip(max=counts).astype(int)
        stands_for = np.repeat(counts / sizes, sizes)

        def batch() -> OwnRows:
            drawn = (self._rng.choice(own, size, replace=False) for own, size in zip(by_class, sizes, strict=True))
            picked = np.concatenate([np.zeros(0, int), *drawn])
            weights = (rows.weights[picked] * stands_for).astype(np.float32)
            return OwnRows(
                rows.x[picked], rows.y[picked], rows.cases[picked], weights, rows.fraction, rows.jittered[picked]
            )

        return batch

    def _weighing(self, evidence: Array, prior: Array, check: OwnRows) -> Steps[tuple[Array, Losses] | None]:
        """The weights, with the own models' first."""
        count = len(evidence)
        alone = yield from _log_loss(np.ones(1), evidence[:1], prior, check)
        # Making the own models more or less sure of themselves would need no joint model, so that is the rival.
        (trust,), rival = yield from self._newton(np.ones(1), evidence[:1], prior, check)
        even = np.r_[0.5, np.full(count - 1, 0.5 / (count - 1))]
        weights, loss = yield from self._newton(even, evidence, prior, check)
        # The check rows chose each member's weight, and its penalty or version. Each such choice flatters their summed
        # loss by about a half (Akaike, 1974). The mix moves from the rival only by the share of its gain that is left.
        gain, by_chance = self._checked * (rival - loss), count - 1
        if gain <= by_chance or not weights[1:].any():
            return None
        weights += (np.r_[trust, np.zeros(count - 1)] - weights) * by_chance / gain
        mix = yield from _log_loss(weights, evidence, prior, check)
        return weights, Losses(round(alone.loss, 6), round(mix.loss, 6))

    def _newton(self, start: Array, evidence: Array, prior: Array, check: OwnRows) -> Steps[tuple[Array, float]]:
        """The best weights that were tried, and their mean log loss."""
        newton, loss_at_best = Newton(start), np.inf
        for _ in range(_WEIGHING_ROUNDS):
            mean = yield from _log_loss(newton.trying, evidence, prior, check)
            if newton.step(mean.times(self._checked).plus(gaussian_prior(newton.trying - start, _PULL))):
                loss_at_best = mean.loss
            newton.trying = newton.trying.clip(0, MOST_TRUST).round(DIGITS)
        return newton.best, loss_at_best

    def _shift_to_true_rates(self, logits: Array, sample: OwnRows) -> Steps[Array]:
        """Five made-up rows on each side keep a rare class from moving by chance."""
        shift = np.zeros(logits.shape[1])
        for _ in range(_RATE_ROUNDS):
            own = Rates.of(logits + shift, sample.y, sample.weights)
            total = yield part_of_a_mean(np.concatenate(own), sample.fraction, 1.0, 4)
            shift += Rates(*total.reshape(2, -1)).correction(smoothing=5 / self._rows)
        return shift


def _log_loss(weights: Array, evidence: Array, prior: Array, check: OwnRows) -> Steps[Quadratic]:
    """The mean over all the parties' check rows, under those weights."""
    count, each = len(weights), np.arange(len(check.y))
    logs = log_softmax(prior + np.tensordot(weights, evidence, 1), axis=1)
    # As elsewhere, a row that the mix calls all but impossible has a bounded loss, and next to no pull.
    true = np.exp(logs[each, check.y])
    centred = evidence - (np.exp(logs) * evidence).sum(axis=2, keepdims=True)
    gradient = -centred[:, each, check.y] @ (check.weights * true / (true + FLOOR))
    hessian = np.tensordot(centred * np.exp(logs) * check.weights[:, None], centred, ((1, 2), (1, 2)))
    own = np.r_[-check.weights @ np.log(true + FLOOR), gradient, hessian.ravel()]
    total = yield part_of_a_mean(own, check.fraction, 1e4)
    (loss,), gradient, hessian = np.split(total, [1, 1 + count])
    return Quadratic(float(loss), gradient, hessian.reshape(count, count))


@dataclass(frozen=True)
class _Geometry:
    """As `network.Geometry`, which would need a matrix as wide as the features, and as high."""

    centre: Array
    scale: Array  # one number, or one for each feature

    def applied_to(self, rows: OwnRows) -> OwnRows:
        x, jittered = (np.asarray((each - self.centre) / self.scale, np.float32) for each in (rows.x, rows.jittered))
        return replace(rows, x=x, jittered=jittered)

    def folded_into(self, layers: Layers) -> Layers:
        weights = layers[0][0].astype(np.float64) / np.reshape(self.scale, (-1, 1))
        return [(weights, layers[0][1] - self.centre @ weights), *layers[1:]]


def _times(weight: float, layers: Layers, added: Array | float = 0) -> Layers:
    """A copy, whose logits are multiplied and then added to."""
    *hidden, (last, bias) = layers
    return [*((weights.copy(), each.copy()) for weights, each in hidden), (weight * last, weight * bias + added)]
