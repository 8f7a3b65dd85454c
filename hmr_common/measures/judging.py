"""Accuracy, AUC and log loss of several models on the same rows, so that any two can be compared row by row.

Two models mostly fail on the same hard rows. The interval of their difference is therefore far narrower than their own
intervals suggest, and it is worked out from the difference in each row's influence.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from hmr_common.measures import ranking
from hmr_common.measures.estimates import Estimate, from_influence
from hmr_common.rows import Array

ACCURACY, AUC, LOG_LOSS = MEASURES = "accuracy", "auc", "log_loss"
LEAST_PROBABILITY = 1e-6  # so that one confident mistake does not make the log loss infinite
# Where nearly all rows have one class, few models are right more often. One that ranks the rows still has its use.
DOMINANT_SHARE = 0.75
USEFUL_AUC = 0.6
_MISPLACED = 0.25  # the share of the other side that an unseen case is taken to be ranked wrongly against


@dataclass(frozen=True)
class Answers:
    """What a model says of some rows."""

    classes: Sequence[str]
    probabilities: Array  # rows x classes
    chosen: Array  # each row's column

    @staticmethod
    def of(scores: Array, classes: Sequence[str]) -> "Answers":
        """From scores that need not sum to 1, and may all be 0."""
        lifted = scores.astype(np.float64) + 1e-12
        return Answers(classes, lifted / lifted.sum(axis=1, keepdims=True), scores.argmax(axis=1))

    @staticmethod
    def join(parts: Sequence["Answers"]) -> "Answers":
        """Of one model, or of several with the same classes."""
        probabilities = np.concatenate([part.probabilities for part in parts])
        return Answers(parts[0].classes, probabilities, np.concatenate([part.chosen for part in parts]))

    def __getitem__(self, rows: Array) -> "Answers":
        return Answers(self.classes, self.probabilities[rows], self.chosen[rows])

    @property
    def labels(self) -> Array:
        return np.asarray(np.array(self.classes, object)[self.chosen])

    def chance_of(self, label: str) -> Array:
        is_known = label in self.classes
        return self.probabilities[:, self.classes.index(label)] if is_known else np.zeros(len(self.chosen))


@dataclass(frozen=True)
class _Terms:
    value: float
    influence: Array  # how far each row moves the value
    unseen: float  # see `from_influence`
    ranks: Array | None = None  # for the AUC, each row's place in its class, from 0 to 1


class Cases:
    """Labelled rows. Those with the same key in `groups` are not independent.

    The AUC is the mean, over `classes` or else all, of those with `least` groups both in and outside the class.
    """

    def __init__(
        self, labels: Array, groups: Array | None = None, least: int = 1, classes: Collection[str] | None = None
    ) -> None:
        self._labels = sorted(set(labels.tolist()))
        places = {label: place for place, label in enumerate(self._labels)}
        self._y = np.array([places[label] for label in labels.tolist()], int)
        self.groups = np.arange(len(labels)) if groups is None else np.unique(groups, return_inverse=True)[1]
        self.ranked: dict[str, Array] = {}  # for each class in the AUC, whether each row is of it
        for place, label in enumerate(self._labels):
            inside = self._y == place
            if (classes is None or label in classes) and min(self.count(inside), self.count(~inside)) >= least:
                self.ranked[label] = inside

    def count(self, rows: Array | slice = slice(None)) -> int:
        """Of the groups among those rows."""
        return int(np.count_nonzero(np.bincount(self.groups[rows])))

    def judge(self, answers: Answers) -> "Judged":
        places = {label: place for place, label in enumerate(answers.classes)}
        true = np.array([places.get(label, -1) for label in self._labels])[self._y]
        of_true = np.where(true >= 0, answers.probabilities[np.arange(len(true)), true], 0)
        terms = {
            ACCURACY: self._mean(answers.chosen == true),
            LOG_LOSS: self._mean(-np.log(np.maximum(of_true, LEAST_PROBABILITY))),
        }
        return Judged(self.groups, terms | ({AUC: self._auc(answers)} if self.ranked else {}))

    def _mean(self, values: Array) -> _Terms:
        return _Terms(float(values.mean()), (values - values.mean()) / len(values), 1 / self.count())

    def _auc(self, answers: Answers) -> _Terms:
        areas, unseen = [], []
        influence, ranks = np.zeros((2, len(self._y)))
        for label, inside in self.ranked.items():
            chances = answers.chance_of(label)
            placed = ranking.placements(chances, inside)
            areas.append(placed[inside].mean())
            side = np.where(inside, inside.sum(), (~inside).sum())
            influence += (placed - areas[-1]) / np.sqrt(side * np.maximum(side - 1, 1))
            unseen.append(_MISPLACED / side.min())
            ranks[inside] = np.searchsorted(np.sort(chances[inside]), chances[inside]) / inside.sum()
        count = len(areas)
        in_two_areas = np.sqrt(min(count, 2))  # a pair of rows that is ranked wrongly counts for both its classes
        return _Terms(float(np.mean(areas)), influence / count, in_two_areas * np.linalg.norm(unseen) / count, ranks)


class Judged:
    """One model on some `Cases`. A measure that those rows cannot give is None."""

    def __init__(self, groups: Array, terms: dict[str, _Terms]) -> None:
        self._groups, self._terms = groups, terms

    def level(self, measure: str) -> Estimate | None:
        if (own := self._terms.get(measure)) is None:
            return None
        return from_influence(own.value, own.influence, self._groups, own.unseen)

    def gain_over(self, other: "Judged", measure: str) -> Estimate | None:
        """Above 0 if this model is the better, also for log loss."""
        if (own := self._terms.get(measure)) is None:
            return None
        theirs = other._terms[measure]
        gain = theirs.value - own.value if measure == LOG_LOSS else own.value - theirs.value
        unseen = 0.0 if measure == LOG_LOSS else own.unseen  # two losses differ in every row, so their spread shows
        if own.ranks is not None and theirs.ranks is not None:  # models that rank alike would place it alike
            unseen *= min(np.std(own.ranks - theirs.ranks) / _MISPLACED, 1)
        return from_influence(gain, own.influence - theirs.influence, self._groups, unseen)
