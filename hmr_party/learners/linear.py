"""The paper's linear model: scores <w_y, x> on rows of unit length, calibrated by one online step an example."""

from typing import Any, ClassVar

import numpy as np
from sklearn.linear_model import LogisticRegression

from hmr_common.graphs.building import Graph, integers
from hmr_common.model.arrays import softmax
from hmr_common.rows import Array, Labelled
from hmr_party.learners.base import Lesson
from hmr_party.learners.classical import Classical, weights_by_class


def unit_rows(x: Array) -> Array:
    """With a constant column added, which serves as the bias."""
    x = np.hstack([x, np.ones((len(x), 1), x.dtype)])
    return np.asarray(x / np.linalg.norm(x, axis=1, keepdims=True))


def update(weights: Array, x: Array, target: int | None, wrong: int | None, eta: float) -> Array:
    """Theorem 1's step: i+ adds eta * x to w_y, and i- subtracts it from w_{y-}."""
    weights = weights.copy()
    if target is not None:
        weights[:, target] += eta * x
    if wrong is not None:
        weights[:, wrong] -= eta * x
    return weights


class Linear(Classical):
    name = "linear"
    online = True
    OPTIONS: ClassVar[dict[str, Any]] = {"C": 10.0, "eta": 1.0}

    def fit(self, x: Array, y: Array, seed: int) -> Any:
        fitted = LogisticRegression(C=self.options["C"], fit_intercept=False, max_iter=500).fit(unit_rows(x), y)
        return weights_by_class(fitted)[0]

    def train(self, own: Labelled, rng: np.random.Generator) -> None:
        super().train(own, rng)
        if self.model is None:
            self.model = np.zeros((self.view(own.rows[:1]).shape[1] + 1, 1))

    def calibrate(self, lesson: Lesson, rng: np.random.Generator) -> None:
        for step in lesson.steps:
            if step.target == self.model.shape[1]:
                self.model = np.hstack([self.model, self.model.mean(axis=1, keepdims=True)])
            x = unit_rows(self.view(step.row))[0]
            self.model = update(self.model, x, step.target, step.wrong, self.options["eta"])

    def probabilities(self, x: Array) -> Array:
        return softmax(unit_rows(x) @ self.model)

    def emit_probabilities(self, graph: Graph, x: str) -> str:
        unit = graph.op("LpNormalization", graph.op("Pad", x, integers(0, 0, 0, 1), 1.0), axis=1, p=2)
        return graph.op("Softmax", graph.op("MatMul", unit, self.model))
