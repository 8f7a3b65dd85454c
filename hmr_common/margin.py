"""The max-model predictor and the multiparty multiclass (MPMC) margin of Wu, Liu and Zhou (2019).

Ties go to the class that sorts first, then to the party that is listed first.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmr_common.errors import InputError, listing


@dataclass(frozen=True)
class MaxModel:
    """For each row and class: the highest score that a party gave, and which party gave it."""

    classes: NDArray[Any]
    scores: NDArray[Any]
    parties: NDArray[np.intp]

    @property
    def labels(self) -> NDArray[Any]:
        """The prediction: the class with the highest score."""
        return np.asarray(self.classes[self.scores.argmax(axis=1)])

    @property
    def deciding_party(self) -> NDArray[np.intp]:
        return np.asarray(self.parties[np.arange(len(self.scores)), self.scores.argmax(axis=1)])


@dataclass(frozen=True)
class Margins:
    """For each row, rho = h[i_plus](x, y) - h[i_minus](x, y_minus)."""

    rho: NDArray[Any]
    i_plus: NDArray[np.intp]
    i_minus: NDArray[np.intp]
    y_minus: NDArray[Any]

    @property
    def violated(self) -> NDArray[np.bool_]:
        return self.rho <= 0


def max_model(scores: Sequence[ArrayLike], classes: Sequence[ArrayLike]) -> MaxModel:
    """Combine the parties' scores. `scores[i]` has a column for each label in `classes[i]`."""
    if not len(scores) or len(scores) != len(classes):
        raise InputError("give one score matrix and one list of classes for each party")
    known = [np.asarray(labels) for labels in classes]
    matrices = [np.asarray(matrix) for matrix in scores]
    everything = np.unique(np.concatenate(known))
    best = np.full((len(matrices[0]), len(everything)), -np.inf, np.result_type(np.float32, *matrices))
    owner = np.zeros(best.shape, np.intp)
    for party, (matrix, labels) in enumerate(zip(matrices, known, strict=True)):
        if matrix.shape != (len(best), len(labels)):
            raise InputError(f"party {party}'s scores have shape {matrix.shape}, not {len(best), len(labels)}")
        columns = np.searchsorted(everything, labels)
        higher = matrix > best[:, columns]
        best[:, columns] = np.where(higher, matrix, best[:, columns])
        owner[:, columns] = np.where(higher, party, owner[:, columns])
    return MaxModel(everything, best, owner)


def mpmc_margin(scores: Sequence[ArrayLike], classes: Sequence[ArrayLike], y: ArrayLike) -> Margins:
    """The best score for the true class, less the best score for any other. A row violates at rho <= 0."""
    combined = max_model(scores, classes)
    labels = np.asarray(y)
    rows = np.arange(len(combined.scores))
    if labels.shape != rows.shape:
        raise InputError(f"y has shape {labels.shape}, but the scores are for {len(rows)} rows")
    if len(unknown := np.setdiff1d(labels, combined.classes)):
        raise InputError(f"no party knows the class {listing(unknown)}")
    true = np.searchsorted(combined.classes, labels)
    others = combined.scores.copy()
    others[rows, true] = -np.inf
    wrong = others.argmax(axis=1)
    return Margins(
        rho=combined.scores[rows, true] - others[rows, wrong],
        i_plus=combined.parties[rows, true],
        i_minus=combined.parties[rows, wrong],
        y_minus=combined.classes[wrong],
    )
