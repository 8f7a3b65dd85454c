"""Accuracy from a confusion count, with its uncertainty, and how good the probabilities are."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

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


def wilson(right: float, rows: float) -> tuple[float, float]:
    """The 95% Wilson interval of a proportion."""
    centre = (right + _Z**2 / 2) / (rows + _Z**2)
    half = _Z * math.sqrt(right * (rows - right) / rows + _Z**2 / 4) / (rows + _Z**2)
    return max(0.0, centre - half), min(1.0, centre + half)


def figure(right: int, rows: int, balanced: float | None = None) -> dict[str, Any]:
    return {"accuracy": right / rows, "interval": wilson(right, rows), "balanced_accuracy": balanced, "rows": rows}


def mean_figure(right: float, rows: int) -> dict[str, Any]:
    """A mean over several models' accuracies, which has no interval of its own."""
    return {"accuracy": right / rows, "rows": rows}


def among_groups(found: dict[str, Any], cases: float) -> dict[str, Any]:
    """That figure, with the interval of rows that are worth only so many independent cases."""
    return found | {"interval": wilson(found["accuracy"] * cases, cases)} if cases < found["rows"] else found


def fitting_measure(classes: int, commonest: float | None, accuracy: float | None) -> str:
    """Accuracy tells models apart only where they are right far more often than the commonest class's share."""
    if classes == 2 or (commonest or 0) >= DOMINANT_SHARE:
        return AUC
    if commonest is None or accuracy is None or classes > limits.BANDED_CLASSES:
        return ACCURACY
    halfway_to_perfect = (1 + commonest) / 2
    return AUC if accuracy < halfway_to_perfect else ACCURACY


def clearly_above(high: dict[str, Any], low: dict[str, Any]) -> bool:
    """By a gap that matters, and that Newcombe's 95% interval for a difference of proportions puts above 0."""
    gap = high["accuracy"] - low["accuracy"]
    noise = math.hypot(high["accuracy"] - high["interval"][0], low["interval"][1] - low["accuracy"])
    return bool(gap >= GAP_THAT_MATTERS and gap > noise)


@dataclass
class Confusion:
    """Rows by true and predicted label."""

    counts: Counter[tuple[str, str]] = field(default_factory=Counter)

    def add(self, true: Iterable[str], predicted: Iterable[str]) -> "Confusion":
        self.counts.update(zip(true, predicted, strict=True))
        return self

    def by_class(self) -> dict[str, tuple[int, int]]:
        """Rows right, and rows."""
        rows: Counter[str] = Counter()
        for (label, _), count in self.counts.items():
            rows[label] += count
        return {label: (self.counts[label, label], rows[label]) for label in sorted_labels(rows)}

    def figure(self) -> dict[str, Any]:
        classes = list(self.by_class().values())
        balanced = sum(right / rows for right, rows in classes) / len(classes)
        # Agresti-Coull variances, so that a small class with no errors still widens the interval.
        shrunk = [((right + 2) / (rows + 4), rows + 4) for right, rows in classes]
        half = _Z * math.sqrt(sum(p * (1 - p) / rows for p, rows in shrunk)) / len(classes)
        found = figure(sum(right for right, _ in classes), sum(rows for _, rows in classes), balanced)
        return found | {"balanced_interval": (max(0.0, balanced - half), min(1.0, balanced + half))}

    def details(self) -> dict[str, Any]:
        """A class that is never predicted has no precision."""
        given: Counter[str] = Counter()
        for (_, predicted), count in self.counts.items():
            given[predicted] += count
        classes = [
            {"label": k, "rows": n, "recall": right / n, "precision": right / given[k] if given[k] else None}
            for k, (right, n) in self.by_class().items()
        ]
        return {
            "classes": classes,
            "confusion": [{"label": a, "predicted": b, "rows": n} for (a, b), n in sorted(self.counts.items())],
        }


class Quality:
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

    def add(self, true: Array, probabilities: Array) -> "Quality":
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

    def figures(self) -> dict[str, Any]:
        if not self._rows:
            return {"log_loss": None, "auc": None, "calibration_error": None}
        areas = [ranking.auc(self._ranked(place)) for place in range(len(self._places))]
        if len(areas) == 2 and areas[1] is not None:
            areas = areas[1:]  # the second class is the positive one, as in scikit-learn
        defined = [area for area in areas if area is not None]
        return {
            "log_loss": self._loss / self._rows,
            "auc": sum(defined) / len(defined) if defined else None,
            "calibration_error": float(np.abs(self._overconfidence).sum() / self._rows),
        }


def quality(true: Array, probabilities: Array, classes: Sequence[str]) -> dict[str, Any]:
    """`log_loss`, `auc` and `calibration_error` of probabilities that have a column for each of `classes`.

    The AUC is the mean of each class against the rest, or None where no class has rows both in and outside it.
    The calibration error is the expected one, of the top label. A label outside `classes` has probability 0.
    """
    return Quality(classes, exact_cells=math.inf).add(true, probabilities).figures()
