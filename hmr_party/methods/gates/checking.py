"""How the combination does on a party's check rows, as a few sums, and the coefficients that those sums lead to.

Check rows are training rows that the gate's network never trains on. They are not the held-back rows, which steer
nothing.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from hmr_common.model.arrays import softmax
from hmr_common.model.formula import Evidence, class_numbers
from hmr_common.model.parts import Published
from hmr_common.protocol.votes import Appraisal
from hmr_common.rows import Array, Rows
from hmr_party.fitting.newton import Newton, Quadratic, gaussian_prior
from hmr_party.methods.gates.trainer import copies_of_each
from hmr_party.methods.gates.tuning import Tuning
from hmr_party.ordinary.sample import OutOfFold, Sample
from hmr_party.rows import holdout
from hmr_party.run.context import Context

_MOST_ROWS = 1000
_LEAST_PROBABILITY = 1e-4  # bounds the loss of any one row, such as one with a wrong label
_COUNT = len(Evidence._fields)
_OF_THE_BASE = [Evidence._fields.index(kind) for kind in ("base", "confidence_odds")]
_NO_BIAS = 2.0  # a coefficient is never negative, so a bias is counted from here
_TAIL = 4.0  # in log loss. Once the pull towards the bases has cost this much, it has fallen to half its strength
_BASES_ALONE = np.eye(_COUNT)[0]  # the coefficients that give the mean of the bases' scores
_PULLED = np.array([kind != "confidence_odds" for kind in Evidence._fields])  # most runs have no such evidence


def split(context: Context, tuning: Tuning, sample: Sample) -> tuple[Array, Array]:
    """Masks over the sample: the check rows, and those that the network trains on.

    A party with too few rows to spare any uses all for both. Every class is trained on. Where distorted copies stand
    in for the check rows, the rows themselves are trained on too.
    """
    least = context.policy.min_summary_rows
    check = sample.folds == 0
    order = context.secret_rng("check").permutation(np.flatnonzero(check))
    groups = context.local.together[sample.indices] if context.local.has_groups else None
    if groups is None:
        check[order[_MOST_ROWS:]] = False
    else:  # whole groups, as many as begin within the limit
        check &= np.isin(groups, np.sort(groups[order])[:_MOST_ROWS])
    check = holdout.keep_every_class(check, sample.data.y, groups)
    if len(np.unique(context.local.keys[sample.indices[check]])) < least:
        return np.ones(len(check), bool), np.ones(len(check), bool)
    return check, ~check | bool(copies_of_each(context, tuning))


class CheckRows:
    """Gives no sums at all where they would rest on a row that may not leave, or on fewer than the policy's minimum."""

    def __init__(self, context: Context, tuning: Tuning, sample: Sample, checked: OutOfFold, spare: Array) -> None:
        """`spare` marks the rows that a model can do without. A party that is too small for that marks all."""
        check, scorer = checked.rows, checked.scorer
        self.rows = check
        self._schema, self._y = context.schema, sample.data.y[check]
        rows, least = sample.indices[check], context.policy.min_summary_rows
        self._enough = len(np.unique(context.local.keys[rows])) >= least and context.may_leave[rows].all()
        self.for_a_joint_model = check & spare & (self._enough and not spare.all())
        self._weight = context.weight / len(self._y)
        # A base that knows the check rows by heart would talk its own weight up, so its rows do not count towards that.
        self._judges_base = len(sample.out_of_fold.places) > 0 or context.setup.reserved == 1
        copies: Rows | None = None
        if copies_of_each(context, tuning):  # the base knows the images themselves by heart
            copies = context.setup.kind.distorted(sample.data.rows[check], 1, context.secret_rng("check copies"))
        self.scorer = context.scorer(copies) if copies else scorer

    def _loss_and_right(self, models: Sequence[Published]) -> tuple[float, int]:
        combined = self.scorer.combined(models)
        true = combined.scores[np.arange(len(self._y)), np.searchsorted(combined.classes, self._y)]
        return -float(np.log(true + _LEAST_PROBABILITY).sum()), int((combined.labels == self._y).sum())

    def try_out(self, model: Published) -> None:
        """Raises Refused unless it can score these rows."""
        self.scorer.evidence(model)

    def appraisal(self, mendable: Array) -> tuple[float, ...]:
        """`mendable` has a number for each row of the sample."""
        if not self._enough:
            return ()
        return Appraisal(self._weight * len(self._y), self._weight * float(mendable[self.rows].sum()))

    def vote(self, before: Sequence[Published], tried: Sequence[Sequence[Published]]) -> tuple[float, ...]:
        """As `Vote.of` reads them."""
        if not self._enough:
            return ()
        now = self._loss_and_right(before)
        changes = np.subtract([self._loss_and_right(models) for models in tried], now)
        return tuple((self._weight * np.r_[len(self._y), changes.ravel()]).tolist())

    def weighing_sums(
        self, models: Sequence[Published], small: Sequence[str], coefficients: Array
    ) -> tuple[float, ...]:
        """As `Weighing.of` reads them. The coefficients are the mixing's, and then a bias for each `small` party."""
        if not self._enough:
            return ()
        evidence = np.concatenate([np.stack(np.broadcast_arrays(*self.scorer.evidence(m))) for m in models], axis=2)
        owners = np.array([model.manifest.party for model in models for _ in model.manifest.classes])
        kinds = [*evidence, *((owners == party).astype(np.float32) for party in small)]
        sizes = np.concatenate([np.full(len(m.manifest.classes), np.log(max(m.manifest.rows, 1))) for m in models])
        classes = np.concatenate([class_numbers(self._schema, model.manifest) for model in models])
        log_weights = np.tensordot(coefficients[:_COUNT], evidence, 1) + sizes
        for party, bias in biases(small, coefficients).items():
            log_weights[:, owners == party] += bias
        shares = softmax(log_weights)  # of each party's class, in all the weight
        to_classes = sparse.eye_array(len(self._schema.classes), format="csr")[classes]
        probabilities = shares @ to_classes + _LEAST_PROBABILITY
        # The derivative of each class's probability by each coefficient.
        centred = (kind - (shares * kind).sum(axis=1, keepdims=True) for kind in kinds)
        slopes = np.stack([(shares * kind) @ to_classes for kind in centred])
        slopes[_OF_THE_BASE] *= self._judges_base
        each = np.arange(len(self._y))
        true = probabilities[each, self._y]
        gradient = -(slopes[:, each, self._y] / true).sum(axis=1)
        fisher_information = np.tensordot(slopes / probabilities, slopes, ((1, 2), (1, 2)))
        log_loss = Quadratic(-np.log(true).sum(), gradient, fisher_information)
        return Weighing(len(each), self._weight * len(each), log_loss.times(self._weight)).as_sums()


class Weighing(NamedTuple):
    """The sums of one round of `weigh`. Each check row is weighted by the training rows that it stands for."""

    rows: float
    weight: float
    log_loss: Quadratic

    def as_sums(self) -> tuple[float, ...]:
        loss, gradient, hessian = self.log_loss
        return tuple(np.r_[self.rows, self.weight, loss, gradient, hessian[np.triu_indices(len(gradient))]].tolist())

    @staticmethod
    def of(totals: Sequence[float], count: int) -> "Weighing | None":
        """For that many coefficients. None if no party gave any."""
        if len(totals) != 3 + count + count * (count + 1) // 2:
            return None
        (rows, weight, loss), gradient, triangle = np.split(np.array(totals), [3, 3 + count])
        hessian, upper = np.zeros((count, count)), np.triu_indices(count)
        hessian[upper] = hessian[upper[::-1]] = triangle
        return Weighing(rows, weight, Quadratic(loss, gradient, hessian)) if weight > 0 else None


def biases(small: Sequence[str], coefficients: Array) -> dict[str, float]:
    """What is added to the logarithm of each small party's weight.

    Any real row looks unlike the made-up ones in ways that only many rows show. So a gate on few rows gives lower odds.
    """
    return dict(zip(small, coefficients[_COUNT:] - _NO_BIAS, strict=True))


def fit_mixing(rounds: Sequence[Sequence[float]], tuning: Tuning, small_parties: int = 0) -> Newton:
    """Fisher scoring on the log loss of all the parties' check rows, from the totals of each round so far.

    Every party replays the same rounds, and so tries the same coefficients.
    """
    newton = Newton(np.r_[tuning.first_weights, np.full(small_parties, _NO_BIAS)])
    for totals in rounds if tuning.fit_weights else ():
        if (weighing := Weighing.of(totals, len(newton.trying))) is None:
            break
        # Scaled back to the number of rows that were really checked, against which the priors are measured.
        log_loss = weighing.log_loss.times(weighing.rows / weighing.weight)
        mixing, biased = np.split(newton.trying, [_COUNT])
        newton.step(log_loss.plus(_priors(mixing, tuning).beside(gaussian_prior(biased - _NO_BIAS, tuning.bias_pull))))
    return newton


def _priors(mixing: Array, tuning: Tuning) -> Quadratic:
    """The pull towards the bases alone has the long tails of Student's t. It gives way where gates clearly matter."""
    from_plain = (mixing - _BASES_ALONE) * _PULLED
    spent = gaussian_prior(from_plain, tuning.plain_pull).loss / _TAIL
    to_plain = gaussian_prior(from_plain, tuning.plain_pull / (1 + spent))._replace(loss=_TAIL * np.log1p(spent))
    return gaussian_prior(mixing - tuning.first_weights, tuning.pull).plus(to_plain)
