"""A random forest of bounded size."""

import copy
from typing import Any, ClassVar

import numpy as np
from sklearn.ensemble import RandomForestClassifier

from hmr_common.graphs.building import Graph
from hmr_common.rows import Array, Labelled
from hmr_party.learners.base import seed_from
from hmr_party.learners.classical import Classical
from hmr_party.learners.trees import emit_forest

_ROWS_A_TREE = 20_000
_CLASSES_FOR_ALL_TREES, _LEAST_TREES = 150, 30
_LEAST_VOTES = 0.1  # as a share of the trees


def unseen_votes(forest: Any, x: Array, asked: Array, cases: Array) -> Array | None:
    """The scores of the trees that drew no row of the case. `asked` are the cases of `x`, among the own `cases`."""
    votes = np.full((len(x), forest.n_classes_), 1e-9)
    for tree, drawn in zip(forest.estimators_, forest.estimators_samples_, strict=True):
        own = drawn[drawn < len(cases)]  # made-up rows come last, and are no case
        unseen = np.flatnonzero(np.bincount(cases[own], minlength=len(cases))[asked] == 0)
        votes[unseen] += tree.predict_proba(np.ascontiguousarray(x[unseen]), check_input=False)
    if np.median(votes.sum(axis=1)) < _LEAST_VOTES * len(forest.estimators_):  # with many copies, all have seen one
        return None
    return np.asarray(votes / votes.sum(axis=1, keepdims=True))


class Forest(Classical):
    name = "forest"
    OPTIONS: ClassVar[dict[str, Any]] = {
        "n_estimators": 100,
        "min_samples_leaf": 3,
        "max_leaf_nodes": 512,
        "max_depth": None,
        "max_features": "sqrt",
    }

    def fit(self, x: Array, y: Array, seed: int, weights: Array | None = None, **changes: Any) -> Any:
        drawn = _ROWS_A_TREE if len(y) > _ROWS_A_TREE else None
        options = self.options | changes
        if "n_estimators" not in self.setup.settings.options:  # a tree's time and size grow with the classes
            trees = options["n_estimators"] * _CLASSES_FOR_ALL_TREES // self.setup.reserved
            options["n_estimators"] = min(max(trees, _LEAST_TREES), options["n_estimators"])
        return RandomForestClassifier(**options, max_samples=drawn, random_state=seed).fit(x, y, weights)

    def fit_again(self, x: Array, y: Array, weights: Array, rng: np.random.Generator) -> Any:
        """Each split tries twice the usual number of features, to find the few that set the added rows apart."""
        tried = min(2 * int(np.sqrt(x.shape[1])), x.shape[1])
        changes = {} if "max_features" in self.setup.settings.options else {"max_features": tried}
        return self.fit(x, y, seed_from(rng), weights, **changes)

    def retrained(self, data: Labelled, weights: Array, rng: np.random.Generator) -> "Forest":
        again = copy.copy(self)
        again.model = self.fit_again(self.view(data.rows), data.y, weights, rng)
        return again

    def out_of_bag(self, own: Labelled, indices: Array, cases: Array) -> Array | None:
        if self.model is None:
            return None
        votes = unseen_votes(self.model, self.view(own.rows[indices]), cases[indices], cases)
        return None if votes is None else votes[:, : self.setup.reserved]

    def emit_probabilities(self, graph: Graph, x: str) -> str:
        return emit_forest(graph, x, self.model)
