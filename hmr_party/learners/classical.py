"""What the built-in learners other than networks share: encode, fit, and refit when an example arrives."""

from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np

from hmr_common.graphs.building import Graph
from hmr_common.rows import Array, Labelled, Rows
from hmr_party.learners.base import Learner, Lesson, Setup, seed_from


class Classical(Learner):
    """A subclass sees features and targets only. It always has at least two classes to tell apart."""

    OPTIONS: ClassVar[dict[str, Any]] = {}

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.options = setup.options(self.OPTIONS)

    @abstractmethod
    def fit(self, x: Array, y: Array, seed: int) -> Any:
        """Return the fitted model."""

    def probabilities(self, x: Array) -> Array:
        return np.asarray(self.model.predict_proba(x))

    @abstractmethod
    def emit_probabilities(self, graph: Graph, x: str) -> str: ...

    def _refit(self, data: Labelled, rng: np.random.Generator) -> None:
        if data.y.max() > 0:
            self.model = self.fit(self.view(data.rows), data.y, seed_from(rng))

    def train(self, own: Labelled, rng: np.random.Generator) -> None:
        self.view = self.setup.flat_view(own.rows)
        self._refit(own, rng)

    def calibrate(self, lesson: Lesson, rng: np.random.Generator) -> None:
        self._refit(lesson.repeated(self.setup.reserved), rng)

    def scores(self, rows: Rows) -> Array:
        if self.model is None:
            return np.ones((len(rows), 1), np.float32)
        return self.probabilities(self.view(rows))[:, : self.setup.reserved]

    def emit(self, graph: Graph) -> tuple[str, None]:
        if self.model is None:
            return graph.filled(1, 1.0), None
        return graph.columns(self.emit_probabilities(graph, self.view.emit(graph)), range(self.setup.reserved)), None


def weights_by_class(model: Any) -> tuple[Array, Array]:
    """A linear model's weights with a column for each class. scikit-learn keeps only one for two classes."""
    weights = np.asarray(model.coef_).T
    bias = np.broadcast_to(model.intercept_, weights.shape[1])
    if weights.shape[1] == 1:
        return np.hstack([-weights, weights]) / 2, np.hstack([-bias, bias]) / 2
    return weights, bias
