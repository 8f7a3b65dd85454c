"""Accuracy from a confusion count, with its uncertainty, and how good the probabilities are."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from hmr.predict.records import Accuracy, ClassRecall, ConfusionCell, Interval, ProbabilityMetrics
from hmr_common import limits
from hmr_common.measures import ranking
from hmr_common.measures.judging import ACCURACY, AUC, DOMINANT_SHARE, LEAST_PROBABILITY
from hmr_common.measures.verdicts import GAP_THAT_MATTERS
from hmr_common.names import sorted_labels
from hmr_common.rows import Array

_Z = 1.96
_CALIBRATION_BINS = 15
_EXACT_CELLS = 4_000_000  # probabilities that a stream holds before it turns to counting them in bins
_LOG_ODDS_EDGES = np.linspace(-16, 16, 8191)  # even in log odds, so as fine near 0 and 1 as rare classes need
_AUC_EDGES = 1 / (1 + np.exp(-_LOG_ODDS_EDGES))


def wilson(right: float, rows: float) -> Interval:
    """The 95% Wilson interval of a proportion."""
    centre = (right + _Z**2 / 2) / (rows + _Z**2)
    half = _Z * math.sqrt(right * (rows - right) / rows + _Z**2 / 4) / (rows + _Z**2)
    return Interval(max(0.0, centre - half), min(1.0, centre + half))


def accuracy_of(right: int, rows: int, balanced: float | None = None) -> Accuracy:
    return Accuracy(accuracy=right / rows, interval=wilson(right, rows), balanced_accuracy=balanced, rows=rows)


def among_groups(found: Accuracy, cases: float) -> Accuracy:
    """That accuracy, with the interval of rows that are worth only so many independent cases."""
    return replace(found, interval=wilson(found.accuracy * cases, cases)) if cases < found.rows else found


def fitting_measure(classes: int, commonest: float | None, accuracy: float | None) -> str:
    """Accuracy tells models apart only where they are right far more often than the commonest class's share."""
    if classes == 2 or (commonest or 0) >= DOMINANT_SHARE:
        return AUC
    if commonest is None or accuracy is None or classes > limits.BANDED_CLASSES:
        return ACCURACY
    halfway_to_perfect = (1 + commonest) / 2
    return AUC if accuracy < halfway_to_perfect else ACCURACY


def clearly_above(high: Accuracy, low: Accuracy) -> bool:
    """By a gap that matters, and that Newcombe's 95% interval for a difference of proportions puts above 0."""
    gap = high.accuracy - low.accuracy
    noise = math.hypot(high.accuracy - high.interval.low, low.interval.high - low.accuracy)
    return gap >= GAP_THAT_MATTERS and gap > noise


def _variance_of_share(right: int, rows: int) -> float:
    """Agresti and Coull's, so that a small class with no errors still widens an interval."""
    share = (right + 2) / (rows + 4)
    return share * (1 - share) / (rows + 4)


@dataclass
class Confusion:
    """Rows by true and predicted label."""

    counts: Counter[tuple[str, str]] = field(default_factory=Counter)

    def add(self, true: Iterable[str], predicted: Iterable[str]) -> "Confusion":
        self.counts.update(zip(true, predicted, strict=True))
        return self

    def rows_by_class(self) -> dict[str, int]:
        rows: Counter[str] = Counter()
        for (label, _), count in self.counts.items():
            rows[label] += count
        return {label: rows[label] for label in sorted_labels(rows)}

    def accuracy(self) -> Accuracy:
        rows = self.rows_by_class()
        right = {label: self.counts[label, label] for label in rows}
        balanced = sum(right[label] / rows[label] for label in rows) / len(rows)
        variance = sum(_variance_of_share(right[label], rows[label]) for label in rows)
        half = _Z * math.sqrt(variance) / len(rows)
        found = accuracy_of(sum(right.values()), sum(rows.values()), balanced)
        return replace(found, balanced_interval=Interval(max(0.0, balanced - half), min(1.0, balanced + half)))

    def classes(self) -> list[ClassRecall]:
        given: Counter[str] = Counter()
        for (_, predicted), count in self.counts.items():
            given[predicted] += count
        found = []
        for label, rows in self.rows_by_class().items():
            right = self.counts[label, label]
            precision = right / given[label] if given[label] else None
            found.append(ClassRecall(label=label, rows=rows, recall=right / rows, precision=precision))
        return found

    def cells(self) -> list[ConfusionCell]:
        return [
            ConfusionCell(label=label, predicted=predicted, rows=rows)
            for (label, predicted), rows in sorted(self.counts.items())
        ]


class StreamedMetrics:
    """Log loss, AUC and calibration error over batches of rows, in bounded memory.

    All are exact, except that beyond `exact_cells` probabilities the AUC takes nearly equal ones for ties.
    """

    def __init__(self, classes: Sequence[str], exact_cells: float = _EXACT_CELLS) -> None:
        self._places = {label: place for place, label in enumerate(classes)}
        self._exact_cells = exact_cells
        self._rows, self._loss = 0, 0.0
        self._overconfidence = np.zeros(_CALIBRATION_BINS)  # by bin: the top probabilities, less the rows right
        self._held: list[tuple[Array, Array]] = []
        self._binned = np.zeros((len(classes), 2, len(_AUC_EDGES) + 1), np.int64)

    def add(self, true: Array, probabilities: Array) -> "StreamedMetrics":
        if not len(true):
            return self
        places = np.array([self._places.get(label, -1) for label in true])
        probabilities = np.asarray(probabilities, np.float64)
        of_true = np.where(places >= 0, probabilities[np.arange(len(places)), places], 0)
        self._loss -= float(np.log(np.maximum(of_true, LEAST_PROBABILITY)).sum())
        top, right = probabilities.max(axis=1), probabilities.argmax(axis=1) == places
        bins = np.minimum((top * _CALIBRATION_BINS).astype(int), _CALIBRATION_BINS - 1)
        self._overconfidence += np.bincount(bins, top - right, _CALIBRATION_BINS)
        self._rows += len(places)
        self._held.append((places, probabilities))
        if self._rows * len(self._places) > self._exact_cells:
            self._bin_held()
        return self

    def _bin_held(self) -> None:
        while self._held:
            places, probabilities = self._held.pop()
            for place, column in enumerate(probabilities.T):
                ranks = np.searchsorted(_AUC_EDGES, column)
                self._binned[place] += ranking.counts_by_rank(ranks, places == place, len(_AUC_EDGES) + 1)

    def _ranked(self, place: int) -> Array:
        if not self._held:
            return np.asarray(self._binned[place])
        column = np.concatenate([probabilities[:, place] for _, probabilities in self._held])
        return ranking.counts_by_score(column, np.concatenate([places == place for places, _ in self._held]))

    def metrics(self) -> ProbabilityMetrics:
        if not self._rows:
            return ProbabilityMetrics(auc=None, log_loss=None, calibration_error=None)
        areas = [ranking.auc(self._ranked(place)) for place in range(len(self._places))]
        if len(areas) == 2 and areas[1] is not None:
            areas = areas[1:]  # the second class is the positive one, as in scikit-learn
        defined = [area for area in areas if area is not None]
        return ProbabilityMetrics(
            auc=sum(defined) / len(defined) if defined else None,
            log_loss=self._loss / self._rows,
            calibration_error=float(np.abs(self._overconfidence).sum() / self._rows),
        )


def probability_metrics(true: Array, probabilities: Array, classes: Sequence[str]) -> ProbabilityMetrics:
    """The exact metrics of probabilities that have a column for each of `classes`.

    The AUC is None where no class has rows both in and outside it. A label outside `classes` has probability 0.
    """
    return StreamedMetrics(classes, exact_cells=math.inf).add(true, probabilities).metrics()
