"""What a model's scores on labelled rows prove: that it only guesses, or that other scores are clearly better.

Each finding can stop a run. So each needs an effect that is large, and too large to be luck.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import stats

from hmr_common.rows import Array

_DOUBT = 1e-3  # the chance that luck alone gives a finding, over all that is tried
_USEFUL = 0.2  # of the way from guessing to no error: an AUC of 0.6
_WEAK_AUC = 0.65  # of a model that must pass, whatever its accuracy
_GOOD_ACCURACY = 0.9
_LEAST_GAIN = 0.03
_ERRORS_MENDED = 1 / 3
_RULED_OUT = 0.005  # a score


@dataclass(frozen=True)
class Performance:
    """`scores` has a column for each class that the model knows, of which the rows may show only some."""

    scores: Array
    y: Array

    def __getitem__(self, rows: Array) -> "Performance":
        return Performance(self.scores[rows], self.y[rows])

    @cached_property
    def right(self) -> Array:
        return np.asarray(self.scores.argmax(axis=1) == self.y)

    @property
    def accuracy(self) -> float:
        return float(self.right.mean())

    @cached_property
    def classes(self) -> Array:
        return np.unique(self.y)

    @property
    def balanced_accuracy(self) -> float:
        return float(np.mean([self.right[self.y == target].mean() for target in self.classes]))

    @cached_property
    def _pairs(self) -> Array:
        """For each class, the number of pairs of one of its rows and another class's."""
        counts = np.bincount(self.y)[self.classes]
        return np.asarray(counts * (len(self.y) - counts))

    @cached_property
    def auc(self) -> float:
        """Of each class against the rest, over all such pairs. Unlike accuracy, it does not depend on class rates."""
        if len(self.classes) < 2:
            return 0.5
        ranks = stats.rankdata(self.scores[:, self.classes], axis=0)
        own_ranks = ranks[np.arange(len(self.y)), np.searchsorted(self.classes, self.y)]
        counts = np.bincount(self.y)
        wins = own_ranks.sum() - (counts * (counts + 1) / 2).sum()  # Mann and Whitney's U
        return float(wins / self._pairs.sum())

    @property
    def auc_error(self) -> float:
        """A guesser's standard error. Each class's U has the variance pairs (n + 1) / 12.

        The scores of K classes add up to 1, which ties their U's together and multiplies that by K / (K - 1).
        """
        shares = np.bincount(self.y) / len(self.y)
        count = max(1 / np.square(shares).sum(), 2)  # rare classes hardly count
        return float(np.sqrt(count / (count - 1) * (len(self.y) + 1) / (12 * self._pairs.sum())))

    @property
    def is_sure_and_wrong(self) -> bool:
        """Whether it is mostly wrong, and its log loss is clearly above that of equal scores."""
        losses = -np.log(self.scores[np.arange(len(self.y)), self.y].clip(_RULED_OUT))
        least = losses.mean() - stats.norm.isf(_DOUBT) * losses.std() / np.sqrt(len(losses))
        return self.accuracy < 0.5 and bool(least > -np.log(self.chance))

    @property
    def chance(self) -> float:
        return float(1 / self.scores.shape[1])

    @property
    def is_seldom_right(self) -> bool:
        """Whether its accuracy is not above a guesser's, and is clearly below a useful model's."""
        right, rows = int(self.right.sum()), len(self.y)
        useful = self.chance + _USEFUL * (1 - self.chance)
        beats_chance = stats.binom.sf(right - 1, rows, self.chance) < _DOUBT
        return not beats_chance and stats.binom.cdf(right, rows, useful) < _DOUBT and self.balanced_accuracy < useful

    @property
    def is_near_chance(self) -> bool:
        """A model of a rare outcome is seldom right on rows picked for that outcome, but it still ranks them well."""
        if len(self.classes) < 2:
            return False
        ranks_them = self.auc > 0.5 + 2 * self.auc_error
        highest_auc = self.auc + stats.norm.isf(_DOUBT) * self.auc_error
        if not self.is_seldom_right:
            return not ranks_them and highest_auc < 0.5 + _USEFUL / 2
        rules_out_truth = np.mean(self.scores[np.arange(len(self.y)), self.y] < _RULED_OUT) > 0.5
        return bool((not ranks_them and highest_auc < _WEAK_AUC) or (rules_out_truth and len(self.classes) > 2))

    @property
    def has_room(self) -> bool:
        """Whether anything could be clearly better."""
        return len(self.classes) > 1 and min(self.balanced_accuracy, self.auc) <= 1 - _LEAST_GAIN


def _is_large(before: float, after: float) -> bool:
    return after - before >= max(_LEAST_GAIN, _ERRORS_MENDED * (1 - before))


def _tells_them_apart_better(other: Performance, given: Performance) -> bool:
    """Where the rows show few of a model's classes, merely to favour those makes it right more often."""
    y = np.searchsorted(given.classes, given.y)
    before, after = (Performance(each.scores[:, given.classes], y).balanced_accuracy for each in (given, other))
    return _is_large(before, after) or other.balanced_accuracy > _GOOD_ACCURACY


def is_clearly_better(other: Performance, given: Performance, log_tries: float) -> bool:
    """Whether `other` beats `given` on the same rows. `log_tries` is the logarithm of how many it was picked from.

    To shift a threshold is no gain. So it must be right more often on the classes alike too, or rank the rows better.
    """
    if len(given.classes) < 2:
        return False
    log_doubt = np.log(_DOUBT) - log_tries  # Bonferroni's correction
    won, lost = int((other.right & ~given.right).sum()), int((given.right & ~other.right).sum())
    is_more_often_right = (
        _is_large(given.accuracy, other.accuracy)
        and _is_large(given.balanced_accuracy, other.balanced_accuracy)
        and other.auc >= given.auc
        and _tells_them_apart_better(other, given)
        and stats.binom.logsf(won - 1, won + lost, 0.5) < log_doubt  # McNemar's exact test
    )
    # Two AUCs differ by at most twice the error of one, which they do if one model is the other's opposite.
    is_significant = stats.norm.logsf((other.auc - given.auc) / (2 * given.auc_error)) < log_doubt
    return bool(is_more_often_right or (_is_large(given.auc, other.auc) and is_significant))
