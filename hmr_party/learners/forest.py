"""A random forest of bounded size."""

from typing import Any, ClassVar

import numpy as np
from sklearn.ensemble import RandomForestClassifier

from hmr_common.graphs.building import Graph
from hmr_common.rows import Array, Labelled
from hmr_party.learners.classical import Classical
from hmr_party.learners.trees import emit_forest

_ROWS_A_TREE = 20_000
_LEAST_VOTES = 10


class Forest(Classical):
    name = "forest"
    OPTIONS: ClassVar[dict[str, Any]] = {
        "n_estimators": 100,
        "min_samples_leaf": 3,
        "max_leaf_nodes": 512,
        "max_depth": None,
        "max_features": "sqrt",
    }

    def fit(self, x: Array, y: Array, seed: int) -> Any:
        drawn = _ROWS_A_TREE if len(y) > _ROWS_A_TREE else None
        return RandomForestClassifier(**self.options, max_samples=drawn, random_state=seed).fit(x, y)

    def out_of_bag(self, own: Labelled, indices: Array, cases: Array) -> Array | None:
        if self.model is None:
            return None
        x, classes = self.view(own.rows[indices]), self.setup.reserved
        votes = np.full((len(indices), classes), 1e-9)
        for tree, drawn in zip(self.model.estimators_, self.model.estimators_samples_, strict=True):
            unseen = np.bincount(cases[drawn], minlength=len(own))[cases[indices]] == 0
            votes += unseen[:, None] * tree.predict_proba(x, check_input=False)
        if np.median(votes.sum(axis=1)) < _LEAST_VOTES:  # with many copies, nearly every tree has seen one
            return None
        return np.asarray(votes / votes.sum(axis=1, keepdims=True))

    def emit_probabilities(self, graph: Graph, x: str) -> str:
        return emit_forest(graph, x, self.model)
