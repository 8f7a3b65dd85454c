"""Users' gradient-boosted trees into ONNX, with their gaps and categories, which the general converters get wrong."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingClassifier

from hmr_common.graphs.building import Graph, integers
from hmr_common.rows import Array
from hmr_party.importers.features import Feature, as_matrix, features_of, look_up
from hmr_party.importers.fitted import branches_of
from hmr_party.importers.wrappers import is_from
from hmr_party.learners.base import CannotExport
from hmr_party.learners.trees import Tree, emit_sum

_SLACK = 1e-5  # the float32 error of a standardised number whose mean is up to about 100 times its spread


@dataclass
class Node:
    """A leaf has a `value`. A branch sends left the numbers up to `threshold`, or the categories in `codes`."""

    value: float | None = None
    feature: int = 0
    threshold: float = 0.0
    codes: list[int] | None = None
    gaps_left: bool = False
    left: int = 0
    right: int = 0


@dataclass
class Ensemble:
    trees: list[tuple[int, list[Node]]]  # each with the output that it adds to
    start: Array  # the logits before any tree
    categories: dict[int, list[Any]]  # by feature, in the order of their codes
    also_gaps: dict[int, float] = field(default_factory=dict)  # by feature, a number that counts as a gap
    one_against_rest: bool = False
    ties_left: bool = True  # where a value goes that a threshold was taken from


def _category_columns(sample: Any) -> dict[int, list[Any]]:
    types = enumerate(getattr(sample, "dtypes", ()))
    return {place: kind.categories.tolist() for place, kind in types if isinstance(kind, pd.CategoricalDtype)}


def _of_scikit_learn(model: Any, sample: Any) -> Ensemble:
    # scikit-learn has no public view of these trees. The check at export would catch a change.
    order, categories = list(range(model.n_features_in_)), {}
    if model._preprocessor is not None:  # it moves the categories to the front
        order = [place for _, _, places in branches_of(model._preprocessor) for place in places]
        encoder = model._preprocessor.named_transformers_["encoder"]
        categories = {
            place: pd.Series(c).dropna().tolist() for place, c in zip(order, encoder.categories_, strict=False)
        }

    def node(tree: Any, n: Any) -> Node:
        if n["is_leaf"]:
            return Node(n["value"])
        bits = tree.raw_left_cat_bitsets[n["bitset_idx"]].view(np.uint8) if n["is_categorical"] else None
        codes = None if bits is None else np.flatnonzero(np.unpackbits(bits, bitorder="little")).tolist()
        gaps_left = bool(n["missing_go_to_left"])
        return Node(None, order[n["feature_idx"]], n["num_threshold"], codes, gaps_left, n["left"], n["right"])

    stages = [(output, tree) for stage in model._predictors for output, tree in enumerate(stage)]
    trees = [(output, [node(tree, n) for n in tree.nodes]) for output, tree in stages]
    return Ensemble(trees, np.ravel(model._baseline_prediction), categories)


def _xgboost_tree(tree: dict[str, Any], weight: float) -> list[Node]:
    spans = zip(tree["categories_nodes"], tree["categories_segments"], tree["categories_sizes"], strict=True)
    codes = {number: tree["categories"][start : start + size] for number, start, size in spans}
    nodes, queue = [], [0]  # from the root, since pruning leaves unused nodes in the lists
    for number in queue:
        left, right = tree["left_children"][number], tree["right_children"][number]
        feature, condition = tree["split_indices"][number], tree["split_conditions"][number]
        if left < 0:
            nodes.append(Node(condition * weight))
            continue
        gaps_left, children = bool(tree["default_left"][number]), (len(queue), len(queue) + 1)
        if number in codes:  # XGBoost sends the listed categories right, so the sides change places
            nodes.append(Node(None, feature, 0.0, codes[number], not gaps_left, *children))
            queue += [right, left]
        else:  # XGBoost asks for "less than"
            below = float(np.nextafter(np.float32(condition), np.float32(-np.inf)))
            nodes.append(Node(None, feature, below, None, gaps_left, *children))
            queue += [left, right]
    return nodes


def _of_xgboost(model: Any, sample: Any) -> Ensemble:
    booster = model.get_booster()
    if hasattr(model, "best_iteration"):
        booster = booster[: model.best_iteration + 1]
    learner = json.loads(booster.save_raw("json"))["learner"]
    boosted, parameters = learner["gradient_booster"], learner["learner_model_param"]
    if boosted["name"] == "gblinear":
        raise CannotExport("is linear, and only trees are exported")
    forest = boosted.get("gbtree", boosted)["model"]
    weights = boosted.get("weight_drop") or forest.get("weight_drop") or [1.0] * len(forest["trees"])
    trees = list(zip(forest["tree_info"], map(_xgboost_tree, forest["trees"], weights), strict=True))
    base, outputs = np.ravel(json.loads(parameters["base_score"])), int(parameters["num_class"])
    start = np.broadcast_to(base, outputs) if outputs > 1 else np.log(base / (1 - base))
    also_gaps = {} if pd.isna(model.missing) else dict.fromkeys(range(sample.shape[1]), float(model.missing))
    if sparse.issparse(sample):  # the zeros that it leaves out are gaps; elsewhere a zero comes from rounding
        also_gaps = dict.fromkeys(np.flatnonzero(sample.shape[0] > (sample != 0).sum(axis=0).T).tolist(), 0.0)
    return Ensemble(trees, start, _category_columns(sample), also_gaps, ties_left=False)


def _of_lightgbm(model: Any, sample: Any) -> Ensemble:
    dump = model.booster_.dump_model()
    outputs, objective = dump["num_tree_per_iteration"], dump.get("objective", "").split()
    factor = next((float(word.partition(":")[2]) for word in objective if word.startswith("sigmoid:")), 1.0)
    factor /= len(dump["tree_info"]) / outputs if dump["average_output"] else 1
    found = Ensemble([], np.zeros(outputs), _category_columns(sample), one_against_rest="multiclassova" in objective)
    for number, tree in enumerate(dump["tree_info"]):
        nodes, queue = [], [tree["tree_structure"]]
        for n in queue:
            if "leaf_value" in n:
                nodes.append(Node(n["leaf_value"] * factor))
                continue
            node = Node(feature=n["split_feature"], left=len(queue), right=len(queue) + 1)
            if n["decision_type"] == "==":
                node.codes = [int(code) for code in str(n["threshold"]).split("||")]
            else:
                node.threshold = n["threshold"]
                # Where it saw no gap in training, LightGBM reads one as zero.
                node.gaps_left = node.threshold >= 0 if n["missing_type"] == "None" else n["default_left"]
                found.also_gaps |= {node.feature: 0.0} if n["missing_type"] == "Zero" else {}
            nodes.append(node)
            queue += [n["left_child"], n["right_child"]]
        found.trees.append((number % outputs, nodes))
    return found


def reader_of(model: Any) -> Callable[[Any, Any], Ensemble] | None:
    """It takes the model and a sample of its input."""
    if isinstance(model, HistGradientBoostingClassifier):
        return _of_scikit_learn
    return _of_xgboost if is_from("xgboost", model) else _of_lightgbm if is_from("lightgbm", model) else None


def _split_by_flags(
    graph: Graph, feature: Feature, nodes: list[Node], categories: list[Any], first: int
) -> list[Feature]:
    """ONNX trees cannot test for a set. Each distinct split becomes a flag that is 1 for the rows that go right."""
    codes = np.arange(len(categories))
    lefts = [
        np.append(codes <= n.threshold if n.codes is None else np.isin(codes, n.codes), n.gaps_left) for n in nodes
    ]
    distinct, places = np.unique(lefts, axis=0, return_inverse=True)
    for node, place in zip(nodes, places.ravel(), strict=True):
        node.feature, node.threshold = first + int(place), 0.5
    return features_of(look_up(graph, feature, categories, (~distinct.T).astype(float)), len(distinct))


def _emit_inputs(graph: Graph, ensemble: Ensemble, features: Sequence[Feature]) -> str:
    """The matrix of what the trees test. Their nodes are renumbered to match."""
    branches: dict[int, list[Node]] = {}
    for node in (node for _, nodes in ensemble.trees for node in nodes if node.value is None):
        branches.setdefault(node.feature, []).append(node)
    inputs: list[Feature] = []
    for place, nodes in sorted(branches.items()):
        feature, codes = features[place], [code for node in nodes for code in node.codes or ()]
        if codes or place in ensemble.categories:
            categories = ensemble.categories.get(place) or list(range(max(codes) + 1))
            inputs += _split_by_flags(graph, feature, nodes, categories, len(inputs))
            continue
        if place in ensemble.also_gaps:
            cells = as_matrix(graph, [feature])
            feature = Feature(graph.op("Where", graph.op("Equal", cells, ensemble.also_gaps[place]), np.nan, cells), 0)
        for node in nodes:
            node.feature = len(inputs)
            if features[
                place
            ].computed:  # many thresholds are values from training, which rounding must not move across
                node.threshold += (1 if ensemble.ties_left else -1) * (_SLACK + abs(node.threshold) * 2**-22)
        inputs.append(feature)
    return as_matrix(graph, inputs) if inputs else graph.filled(1, 0.0)


def _as_tree(output: int, nodes: list[Node]) -> Tree:
    # Rounded to the nearest, as the cells are, so that a cell that lies on a threshold stays on it.
    thresholds = np.clip([node.threshold for node in nodes], -1e38, 1e38).astype(np.float32)
    return Tree(
        feature=np.array([node.feature for node in nodes]),
        threshold=thresholds,
        left=np.array([node.left for node in nodes]),
        right=np.array([node.right for node in nodes]),
        is_leaf=np.array([node.value is not None for node in nodes]),
        values=np.array([[node.value or 0.0] for node in nodes]),
        first_output=output,
    )


def emit_margins(graph: Graph, ensemble: Ensemble, features: Sequence[Feature]) -> str:
    """Returns the name of the logits: one column for two classes, else one for each."""
    x = _emit_inputs(graph, ensemble, features)
    trees = [_as_tree(output, nodes) for output, nodes in ensemble.trees]
    gaps_left = [int(node.gaps_left) for _, nodes in ensemble.trees for node in nodes]
    return graph.op("Add", emit_sum(graph, x, trees, len(ensemble.start), gaps_left), ensemble.start)


def emit_ensemble(graph: Graph, ensemble: Ensemble, features: Sequence[Feature]) -> str:
    """Returns the name of the probabilities."""
    logits = emit_margins(graph, ensemble, features)
    if ensemble.one_against_rest:
        return graph.op("Sigmoid", logits)
    return graph.op("Softmax", graph.op("Pad", logits, integers(0, 1, 0, 0)) if len(ensemble.start) == 1 else logits)
