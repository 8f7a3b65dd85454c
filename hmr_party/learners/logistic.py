"""Multinomial logistic regression."""

from typing import Any, ClassVar

from sklearn.linear_model import LogisticRegression

from hmr_common.graphs.building import Graph
from hmr_common.rows import Array
from hmr_party.learners.classical import Classical, weights_by_class


class Logistic(Classical):
    name = "logistic"
    OPTIONS: ClassVar[dict[str, Any]] = {"C": 1.0, "max_iter": 500}

    def fit(self, x: Array, y: Array, seed: int) -> Any:
        return LogisticRegression(**self.options).fit(x, y)

    def emit_probabilities(self, graph: Graph, x: str) -> str:
        return graph.op("Softmax", graph.affine(x, *weights_by_class(self.model)))
