"""How the combination does on a party's check rows, reduced to a few sums, and the weights that those sums lead to.

Check rows are training rows that the gate's network never trains on. They are not the held-back rows, which steer
nothing.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.optimize import lsq_linear

from hmr_common.model.gate import EVIDENCE
from hmr_common.model.parts import Published
from hmr_common.model.scoring import class_numbers
from hmr_common.protocol import revisions
from hmr_common.protocol.verdict import Appraisal
from hmr_common.rows import Array, Rows
from hmr_party.rows import holdout
from hmr_party.strategies.briefing import Briefing
from hmr_party.strategies.sample import AsIfNew, Sample
from hmr_party.strategies.tuned.trainer import copies_of_each
from hmr_party.strategies.tuned.tuning import Tuning

_MOST_ROWS = 1000
_LEAST_PROBABILITY = 1e-4  # bounds the loss of any one row, such as one with a wrong label
_MOST_WEIGHT = 6.0
_COUNT = len(EVIDENCE)
_TAIL = 4.0  # in log loss. Once the pull towards the bases has cost this much, it has fallen to half its strength
_BASES_ALONE = np.eye(_COUNT)[0]  # the weights that give the mean of the bases' scores


def split(briefing: Briefing, tuning: Tuning, sample: Sample) -> tuple[Array, Array]:
    """Masks over the sample: the check rows, and those that the network trains on.

    A party with too few rows to spare any uses all for both. Every class is trained on. Where distorted copies stand
    in for the check rows, the rows themselves are trained on too.
    """
    least = briefing.setup.settings.policy.min_summary_rows
    check = sample.folds == 0
    order = briefing.secret_rng("check").permutation(np.flatnonzero(check))
    groups = briefing.local.together[sample.indices] if briefing.local.has_groups else None
    if groups is None:
        check[order[_MOST_ROWS:]] = False
    else:  # whole groups, as many as begin within the limit
        check &= np.isin(groups, np.sort(groups[order])[:_MOST_ROWS])
    check = holdout.keep_every_class(check, sample.data.y, groups)
    if len(np.unique(briefing.local.keys[sample.indices[check]])) < least:
        return np.ones(len(check), bool), np.ones(len(check), bool)
    return check, ~check | bool(copies_of_each(briefing, tuning))


class CheckRows:
    """Gives no sums at all where they would rest on a row that may not leave, or on fewer than the policy's minimum."""

    def __init__(
        self, briefing: Briefing, tuning: Tuning, sample: Sample, checked: AsIfNew, are_trained_on: bool
    ) -> None:
        """`are_trained_on` if the party is too small to spare any rows."""
        check, scorer = checked.rows, checked.scorer
        self.rows = check
        self._schema, self._y = briefing.setup.schema, sample.data.y[check]
        rows, least = sample.indices[check], briefing.setup.settings.policy.min_summary_rows
        self._enough = len(np.unique(briefing.local.keys[rows])) >= least and briefing.may_leave[rows].all()
        self.can_judge_a_joint_model = self._enough and not are_trained_on
        self._weight = len(briefing.local.training) / len(self._y)
        # A base that knows the check rows by heart would talk its own weight up, so it has no say on that.
        self._judges_base = len(sample.unseen[0]) > 0 or briefing.setup.reserved == 1
        copies: Rows | None = None
        if copies_of_each(briefing, tuning):  # the base knows the images themselves by heart
            copies = briefing.setup.kind.distorted(sample.data.rows[check], 1, briefing.secret_rng("check copies"))
        self.scorer = briefing.scorer(copies) if copies else scorer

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

    def verdict(self, before: Sequence[Published], tried: Sequence[Sequence[Published]]) -> tuple[float, ...]:
        """As `Verdict.of` reads them."""
        if not self._enough:
            return ()
        now = self._loss_and_right(before)
        changes = np.subtract([self._loss_and_right(models) for models in tried], now)
        return tuple((self._weight * np.r_[len(self._y), changes.ravel()]).tolist())

    def weighing_sums(self, models: Sequence[Published], weights: Array) -> tuple[float, ...]:
        """The rows counted, their weight, the log loss, its gradient, and the Fisher information's upper triangle."""
        if not self._enough:
            return ()
        evidence = np.concatenate([np.stack(np.broadcast_arrays(*self.scorer.evidence(m))) for m in models], axis=2)
        sizes = np.concatenate([np.full(len(m.manifest.classes), np.log(max(m.manifest.rows, 1))) for m in models])
        classes = np.concatenate([class_numbers(self._schema, model.manifest) for model in models])
        log_say = np.tensordot(weights, evidence, 1) + sizes
        say = np.exp(log_say - log_say.max(axis=1, keepdims=True))
        say /= say.sum(axis=1, keepdims=True)
        to_classes = sparse.eye_array(len(self._schema.classes), format="csr")[classes]
        probabilities = say @ to_classes + _LEAST_PROBABILITY
        # The derivative of each class's probability by each weight.
        slopes = np.stack([(say * (kind - (say * kind).sum(axis=1, keepdims=True))) @ to_classes for kind in evidence])
        slopes[0] *= self._judges_base
        each = np.arange(len(self._y))
        true = probabilities[each, self._y]
        gradient = -(slopes[:, each, self._y] / true).sum(axis=1)
        information = np.tensordot(slopes / probabilities, slopes, ((1, 2), (1, 2)))
        sums = np.r_[len(each), -np.log(true).sum(), gradient, information[np.triu_indices(_COUNT)]]
        return len(each), *(self._weight * sums).tolist()


def fitted_weights(rounds: Sequence[Sequence[float]], tuning: Tuning, revision: int) -> tuple[Array, Array]:
    """The best weights that have been tried, and the next to try, from the totals of each round so far.

    This is Fisher scoring on the log loss of all the parties' check rows. A step that does not help is cut short.
    Every party replays the same rounds, and so tries the same weights.
    """
    best = trying = np.array(tuning.first_weights)
    least = np.inf
    if revision < revisions.EARNED_EXAMPLES:
        tuning = tuning.but(plain_pull=0)
    for totals in rounds if tuning.fit_weights else ():
        if len(totals) != 3 + _COUNT + _COUNT * (_COUNT + 1) // 2 or totals[1] <= 0:
            break
        # Scaled back to the number of rows that were really checked, against which the pull is measured.
        sums = np.array(totals[2:]) * totals[0] / totals[1]
        cost, slope, pull = _prior(trying, tuning)
        loss = sums[0] + cost
        if loss >= least:
            trying = best + (trying - best) / 3
            continue
        best, least = trying, loss
        gradient = sums[1 : 1 + _COUNT] + slope
        information = np.zeros((_COUNT, _COUNT))
        information[np.triu_indices(_COUNT)] = sums[1 + _COUNT :]
        information += np.triu(information, 1).T + pull * np.eye(_COUNT)
        step = step_within_bounds if revision >= revisions.EARNED_EXAMPLES else _step_of_revision_1
        trying = (best + step(best, gradient, information)).clip(0, _MOST_WEIGHT).round(4)
    return best, trying


def _prior(weights: Array, tuning: Tuning) -> tuple[float, Array, float]:
    """What the two pulls add to the log loss, its gradient, and how hard they pull here.

    The pull towards the bases alone has the long tails of Student's t. It gives way where gates clearly matter.
    """
    from_first, from_plain = weights - tuning.first_weights, weights - _BASES_ALONE
    spent = tuning.plain_pull * (from_plain**2).sum() / (2 * _TAIL)
    plain_pull = tuning.plain_pull / (1 + spent)
    cost = tuning.pull * (from_first**2).sum() / 2 + _TAIL * np.log1p(spent)
    return float(cost), tuning.pull * from_first + plain_pull * from_plain, float(tuning.pull + plain_pull)


def step_within_bounds(weights: Array, gradient: Array, information: Array) -> Array:
    """The lowest point of the loss's quadratic model at which no evidence counts against a party.

    The kinds of evidence are much alike. So a free step that is clipped afterwards can lead uphill.
    """
    root = np.linalg.cholesky(information)
    bounds = -weights, _MOST_WEIGHT - weights
    return np.asarray(lsq_linear(root.T, -np.linalg.solve(root, gradient), bounds, method="bvls").x)


def _step_of_revision_1(weights: Array, gradient: Array, information: Array) -> Array:
    """For a run with a party of release 1.0.0, whose steps all must follow."""
    step, free = np.zeros(_COUNT), (weights > 0) | (gradient < 0)
    step[free] = -np.linalg.lstsq(information[np.ix_(free, free)], gradient[free])[0]
    return step
