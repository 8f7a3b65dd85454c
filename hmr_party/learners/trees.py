"""Trees as one ONNX node. `paper` exports after every example, and a general converter takes seconds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hmr_common.graphs.building import ML, Graph
from hmr_common.rows import Array


@dataclass(frozen=True)
class Tree:
    """Arrays with an entry a node. A row goes left when its feature is at most the threshold."""

    feature: Array
    threshold: Array
    left: Array
    right: Array
    is_leaf: Array
    values: Array  # nodes x outputs
    first_output: int = 0


def _rounded_down(thresholds: Array) -> Array:
    """The float32 that splits float32 features exactly as the float64 threshold does."""
    rounded = thresholds.astype(np.float32)
    return np.where(rounded > thresholds, np.nextafter(rounded, np.float32(-np.inf)), rounded)


def emit_sum(graph: Graph, x: str, trees: Sequence[Tree], outputs: int, gaps_left: list[int] | None = None) -> str:
    """The sum of the values of the leaves that each row reaches. `gaps_left` has a flag for each node."""
    leaf = np.concatenate([tree.is_leaf for tree in trees])

    def of_branches(field: str) -> Array:
        return np.where(leaf, 0, np.concatenate([getattr(tree, field) for tree in trees]))

    targets = []
    for number, tree in enumerate(trees):
        wanted = (tree.values != 0) | (np.arange(tree.values.shape[1]) == 0)
        nodes, columns = np.nonzero(wanted & tree.is_leaf[:, None])
        targets.append((np.full(len(nodes), number), nodes, columns + tree.first_output, tree.values[nodes, columns]))
    tree_ids, node_ids, target_ids, weights = map(np.concatenate, zip(*targets, strict=True))
    sizes = [len(tree.is_leaf) for tree in trees]
    return graph.op(
        "TreeEnsembleRegressor",
        x,
        domain=ML,
        n_targets=outputs,
        nodes_treeids=np.repeat(np.arange(len(trees)), sizes),
        nodes_nodeids=np.concatenate([np.arange(size) for size in sizes]),
        nodes_featureids=of_branches("feature").astype(int),
        nodes_values=_rounded_down(of_branches("threshold")),
        nodes_modes=np.where(leaf, b"LEAF", b"BRANCH_LEQ"),
        nodes_truenodeids=of_branches("left").astype(int),
        nodes_falsenodeids=of_branches("right").astype(int),
        nodes_missing_value_tracks_true=gaps_left,
        target_treeids=tree_ids,
        target_nodeids=node_ids,
        target_ids=target_ids,
        target_weights=weights,
    )


def emit_forest(graph: Graph, x: str, model: Any, with_gaps: bool = False) -> str:
    """The probabilities of a scikit-learn forest, or of a single tree."""
    fitted = [estimator.tree_ for estimator in getattr(model, "estimators_", [model])]
    trees = [
        Tree(
            t.feature, t.threshold, t.children_left, t.children_right, t.children_left < 0, t.value[:, 0] / len(fitted)
        )
        for t in fitted
    ]
    gaps_left = np.concatenate([t.missing_go_to_left > 0 for t in fitted]).astype(int).tolist() if with_gaps else None
    return emit_sum(graph, x, trees, len(model.classes_), gaps_left)


def emit_boosted(graph: Graph, x: str, model: Any) -> str:
    """The logits of a HistGradientBoostingClassifier: one column for two classes, else one for each."""
    # scikit-learn has no public view of these trees. The check at export would catch a change.
    stages = [(output, tree.nodes) for stage in model._predictors for output, tree in enumerate(stage)]
    trees = [
        Tree(n["feature_idx"], n["num_threshold"], n["left"], n["right"], n["is_leaf"] > 0, n["value"][:, None], out)
        for out, n in stages
    ]
    start = np.ravel(model._baseline_prediction)
    return graph.op("Add", emit_sum(graph, x, trees, len(start)), start)
