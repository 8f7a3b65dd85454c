"""Gradient-boosted trees."""

from typing import Any, ClassVar

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier

from hmr_common.model.graphs import Graph, integers
from hmr_common.rows import Array
from hmr_party.learners.classical import Classical
from hmr_party.learners.trees import Tree, emit_sum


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
        # scikit-learn has no public view of these trees. The check at export would catch a change.
        stages = [(output, tree.nodes) for stage in self.model._predictors for output, tree in enumerate(stage)]
        trees = [
            Tree(
                n["feature_idx"], n["num_threshold"], n["left"], n["right"], n["is_leaf"] > 0, n["value"][:, None], out
            )
            for out, n in stages
        ]
        start = np.ravel(self.model._baseline_prediction)
        logits = graph.op("Add", emit_sum(graph, x, trees, len(start)), start)
        return graph.op("Softmax", graph.op("Pad", logits, integers(0, 1, 0, 0)) if len(start) == 1 else logits)
