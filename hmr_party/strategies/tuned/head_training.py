"""Fitting a head, in NumPy: a few dozen small steps, which take milliseconds and need no torch."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hmr_common.model.parts import Head, Source, softmax
from hmr_common.rows import Array

UNITS = 64
# Learning rate and weight decay. A few examples call for caution, and thousands of synthetic rows do not.
CAUTIOUS = 0.004, 1.5
BOLD = 0.01, 0.1
_SHRINKAGE = 0.5
FEW_CLASSES = 8

# Rows, their targets (class numbers, or a distribution over them) and their weights.
Batch = tuple[Array, Array, Array]


@dataclass(frozen=True)
class Geometry:
    """The shape of a party's own rows in the joint space."""

    centre: Array
    whitening: Array  # makes the spread within a class nearly round, which lets so few steps suffice
    residuals: Array  # each row less its class's mean, whitened

    @staticmethod
    def of(joint: Array, y: Array) -> "Geometry":
        means = np.stack(
            [joint[y == target].mean(axis=0) if (y == target).any() else joint[0] for target in range(y.max() + 1)]
        )
        residuals = (joint - means[y]).astype(np.float64)
        scale = np.sqrt(residuals.var(axis=0) + 0.1 * residuals.var(axis=0).mean() + 1e-3)
        values, vectors = np.linalg.eigh((residuals / scale).T @ (residuals / scale) / len(joint))
        shrinkage = _SHRINKAGE + joint.shape[1] / len(joint)
        whitening = (vectors / np.sqrt(values.clip(0) + shrinkage)) @ vectors.T / scale[:, None]
        return Geometry(joint.mean(axis=0), whitening.astype(np.float32), (residuals @ whitening).astype(np.float32))

    def __call__(self, joint: Array) -> Array:
        return np.asarray((joint - self.centre) @ self.whitening, np.float32)


class HeadTrainer:
    """Works on whitened rows. `fit` folds the whitening into the first layer."""

    def __init__(self, geometry: Geometry, sources: tuple[Source, ...], classes: int, blend: float) -> None:
        self._geometry, self._sources, self._classes = geometry, sources, classes
        self._blend = blend
        self._size = float(np.clip(classes / FEW_CLASSES, 1, 4))  # more classes: more units and steps, less decay
        self._unwhitening = np.linalg.inv(geometry.whitening.astype(np.float64))

    def unwhiten(self, rows: Array) -> Array:
        return np.asarray(rows @ self._unwhitening + self._geometry.centre, np.float32)

    def _start(self, previous: Head | None, rng: np.random.Generator) -> list[Array]:
        """The published head is the whole state, so a restart needs no checkpoint."""
        if previous:
            hidden = self._unwhitening @ previous.hidden
            weights = [
                hidden,
                previous.hidden_bias + self._geometry.centre @ previous.hidden,
                previous.output,
                previous.output_bias,
            ]
        else:
            width, units = len(self._unwhitening), round(UNITS * self._size)
            hidden = rng.standard_normal((width, units)) * 0.3 / np.sqrt(width)
            weights = [
                hidden,
                np.zeros(units),
                rng.standard_normal((units, self._classes + 1)) * 0.05,
                np.zeros(self._classes + 1),
            ]
        return [array.astype(np.float32) for array in weights]

    def fit(
        self,
        previous: Head | None,
        batches: Callable[[], Batch],
        steps: int,
        rng: np.random.Generator,
        pace: tuple[float, float] = CAUTIOUS,
    ) -> Head:
        """AdamW on the weighted cross-entropy, with a rate that falls to nothing."""
        weights, steps = self._start(previous, rng), steps if previous else round(steps * self._size)
        first, second = ([np.zeros_like(array) for array in weights] for _ in range(2))
        scales = [min(1.0, 4 / np.sqrt(len(weights[0]))), 1.0, 1.0, 1.0]
        for step in range(1, steps + 1):
            x, targets, importance = batches()
            hidden = np.maximum(x @ weights[0] + weights[1], 0)
            error = softmax(hidden @ weights[2] + weights[3])
            if targets.ndim == 1:
                error[np.arange(len(x)), targets] -= 1
            else:
                error -= targets
            error *= (importance / importance.sum()).astype(np.float32)[:, None]
            back = (error @ weights[2].T) * (hidden > 0)
            gradients = [x.T @ back, back.sum(axis=0), hidden.T @ error, error.sum(axis=0)]
            rate = pace[0] * min(step / 5, 1 - (step - 1) / steps)
            for array, gradient, mean, square, scale in zip(weights, gradients, first, second, scales, strict=True):
                mean += 0.1 * (gradient - mean)
                square += 0.01 * (gradient * gradient - square)
                size = float(rate * scale * np.sqrt(1 - 0.99**step) / (1 - 0.9**step))
                array *= 1 - rate * pace[1] / self._size
                array -= size * mean / (np.sqrt(square) + 1e-6)
        hidden = self._geometry.whitening @ weights[0]
        return Head(
            self._sources, hidden, weights[1] - self._geometry.centre @ hidden, weights[2], weights[3], self._blend
        )
