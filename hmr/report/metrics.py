"""Accuracy from a confusion count, with its uncertainty."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from hmr_common.names import sorted_labels

_Z = 1.96


def wilson(right: int, rows: int) -> tuple[float, float]:
    """The 95% Wilson interval of a proportion."""
    centre = (right + _Z**2 / 2) / (rows + _Z**2)
    half = _Z * math.sqrt(right * (rows - right) / rows + _Z**2 / 4) / (rows + _Z**2)
    return max(0.0, centre - half), min(1.0, centre + half)


def figure(right: int, rows: int, balanced: float | None = None) -> dict[str, Any]:
    return {"accuracy": right / rows, "interval": wilson(right, rows), "balanced_accuracy": balanced, "rows": rows}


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
        return {
            "classes": [{"label": k, "rows": n, "recall": right / n} for k, (right, n) in self.by_class().items()],
            "confusion": [{"label": a, "predicted": b, "rows": n} for (a, b), n in sorted(self.counts.items())],
        }
