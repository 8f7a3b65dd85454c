"""How many rows a trained model has learned from, where the model has stored that."""

import json
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from hmr_party.importers.wrappers import is_from, members_of, steps_of


def _of_xgboost(model: Any) -> float:
    """A tree's root stores the sum of its rows' Hessians. In the first round all rows have the same one."""
    learner = json.loads(model.get_booster().save_raw("json"))["learner"]
    start = np.array(json.loads(learner["learner_model_param"]["base_score"]), float).ravel()
    classes = int(learner["learner_model_param"]["num_class"])
    trees = learner["gradient_booster"]["model"]["trees"]
    share = np.exp(start[0]) / np.exp(np.resize(start, classes)).sum() if classes else start[0]
    hessian = share * (1 - share) * (2 if classes else 1)
    return float(trees[0]["sum_hessian"][0] / hessian / (model.get_params().get("subsample") or 1))


def _of_catboost(model: Any) -> float:
    """Its `get_leaf_weights` fails with more than two classes, so they are read from its JSON."""
    with tempfile.TemporaryDirectory() as folder:
        model.save_model(path := str(Path(folder, "model.json")), format="json")
        return float(sum(json.loads(Path(path).read_bytes())["oblivious_trees"][0]["leaf_weights"]))


# Each fails on a step that does not store its count in that way.
_READERS: tuple[Callable[[Any], Any], ...] = (
    lambda step: np.max(step.n_samples_seen_),  # scalers
    lambda step: step.n_samples_fit_,  # nearest neighbours
    lambda step: step.n_samples_,  # principal components
    lambda step: step.shape_fit_[0],  # support vector machines
    lambda step: step.class_count_.sum(),  # naive Bayes
    lambda step: step._n_samples,  # forests, and bagging
    lambda step: step.tree_.n_node_samples[0],
    lambda step: step.estimators_[0, 0].tree_.n_node_samples[0] / step.subsample,  # gradient boosting
    lambda step: step._predictors[0][0].nodes["count"][0],  # the same with histograms
    lambda step: step.t_ / len(step.loss_curve_),  # a perceptron counts the rows of all its epochs
    lambda step: step.booster_.dump_model(1)["tree_info"][0]["tree_structure"]["internal_count"],  # LightGBM
    lambda step: _of_xgboost(step) if is_from("xgboost", step) else 0,
    lambda step: _of_catboost(step) if is_from("catboost", step) else 0,
)


def _counts(model: Any) -> Iterator[float]:
    for step in steps_of(model):
        for read in _READERS:
            try:
                yield float(read(step))
            except Exception:  # each library has errors of its own
                continue
        branches = [*getattr(step, "transformers_", ()), *getattr(step, "transformer_list", ())]
        for member in [*members_of(step), *(branch for _, branch, *_ in branches)]:
            yield from _counts(member)


def stored_rows(model: Any) -> int | None:
    """The first step's count, since a later step may have been given a share of the rows, or resampled ones."""
    return next((round(count) for count in _counts(model) if 1 <= count < 1e12), None)
