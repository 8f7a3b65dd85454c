"""Gradient-boosted trees."""

from typing import Any, ClassVar

from sklearn.ensemble import HistGradientBoostingClassifier

from hmr_common.graphs.building import Graph, integers
from hmr_common.rows import Array
from hmr_party.learners.classical import Classical
from hmr_party.learners.trees import emit_boosted


class Boosting(Classical):
    name = "boosting"
    OPTIONS: ClassVar[dict[str, Any]] = {
        "max_iter": 60,
        "learning_rate": 0.15,
        "max_leaf_nodes": 15,
        "min_samples_leaf": 3,
        "l2_regularization": 1.0,
    }

    def fit(self, x: Array, y: Array, seed: int) -> Any:
        # Early stopping splits by class, which fails on a class of one row.
        return HistGradientBoostingClassifier(**self.options, early_stopping=False, random_state=seed).fit(x, y)

    def emit_probabilities(self, graph: Graph, x: str) -> str:
        logits = emit_boosted(graph, x, self.model)
        return graph.op(
            "Softmax", graph.op("Pad", logits, integers(0, 1, 0, 0)) if len(self.model.classes_) == 2 else logits
        )
