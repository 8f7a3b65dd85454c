"""A forest and a logistic model, each with the share that it earns on rows that it did not see.

A forest finds sharp rules in clean data. Where the labels are noisy, a logistic model does as well or better.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression

from hmr_common.graphs.building import Graph
from hmr_common.rows import Array, Labelled
from hmr_party.learners.base import Setup, gather_classes, seed_from
from hmr_party.learners.classical import Classical, weights_by_class
from hmr_party.learners.damping import damped, emit_damped
from hmr_party.learners.forest import Forest, unseen_votes
from hmr_party.learners.noisiness import is_noisy
from hmr_party.learners.trees import emit_forest

# On noisy labels smaller leaves would fit nothing but single rows, and give them away. Larger ones need fewer trees.
_ON_NOISE = Forest.OPTIONS | {"min_samples_leaf": 10, "n_estimators": 60}
# Weaker penalties are tried in turn. None is stronger, since the mean of the parties' models is steadier than each.
_STRENGTHS = (0.03, 0.3, 3.0)
_FOLDS = 3
_MOST_ROWS = 20_000  # that the choices are made on
_SHARES = np.linspace(0, 1, 11)
_PULL = 10.0  # of log loss, towards equal shares; it decides only on few rows
_FLOOR = 0.003
_CLEAR_LEAD = 1.65  # standard errors, which chance passes one time in twenty

Predictor = Callable[[Array], Array]


def _loss(scores: Array, y: Array) -> float:
    return float(-np.log(scores[np.arange(len(y)), y] + _FLOOR).sum())


def _logistic(x: Array, y: Array, strength: float) -> Any:
    return LogisticRegression(C=strength, max_iter=100, tol=1e-3).fit(damped(x), y)


class _CrossFitted:
    """A copy of a model for each fold, trained on the other folds."""

    def __init__(
        self, fit: Callable[[Array, Array], Predictor], x: Array, y: Array, folds: Array, classes: int
    ) -> None:
        self._classes = classes
        self._copies: list[tuple[Predictor | None, Array]] = []
        for fold in range(_FOLDS):
            known = np.unique(y[others := folds != fold])
            self._copies.append((fit(x[others], y[others]) if len(known) > 1 else None, known))

    def scores(self, x: Array, folds: Array) -> Array:
        found = np.full((len(x), self._classes), 1 / self._classes)
        for fold, (predict, known) in enumerate(self._copies):
            if len(known) and (inside := folds == fold).any():
                scores = predict(x[inside]) if predict else np.ones((inside.sum(), 1))
                found[inside] = scores @ gather_classes(known, self._classes)
        return found


@dataclass(frozen=True)
class _Blended:
    forest: Any
    logistic: Any
    share: float  # the forest's

    def mixed(self, trees: Array, linear: Array) -> Array:
        """The forest may have learned the reserved class, which comes last."""
        return np.asarray(self.share * trees[:, : linear.shape[1]] + (1 - self.share) * linear)


class Blend(Classical):
    name = "blend"
    model: _Blended

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._forest = Forest(setup)
        self._strength, self._share = _STRENGTHS[0], 0.5
        self._folds = np.zeros(0, int)
        self._linear_copies: _CrossFitted | None = None
        self._forest_copies: _CrossFitted | None = None  # where the forest's own trees cannot tell

    def __getstate__(self) -> dict[str, Any]:
        """A checkpoint is only ever calibrated, which keeps the choices that the copies led to."""
        return vars(self) | {"_linear_copies": None, "_forest_copies": None}

    def train(self, own: Labelled, rng: np.random.Generator) -> None:
        self.view = self.setup.flat_view(own.rows)
        if own.y.max() == 0:
            return
        x, y, seed = self.view(own.rows), own.y, seed_from(rng)
        cases = np.arange(len(y)) if self.setup.cases is None else self.setup.cases
        self._folds = rng.permutation(cases.max() + 1)[cases] % _FOLDS
        tried = np.sort(rng.permutation(len(y))[:_MOST_ROWS])
        linear = self._choose_strength(x[tried], y[tried], self._folds[tried])
        may_be_noisy = is_noisy(linear, y[tried])
        for options in (_ON_NOISE, Forest.OPTIONS) if may_be_noisy else (Forest.OPTIONS,):
            self._forest.options = options
            forest = self._forest.fit(x, y, seed)
            trees = self._unseen_by(forest, x, y, tried, cases, seed)
            if is_noisy(trees, y[tried]):
                break
        self._share = _best_share(trees, linear, y[tried])
        self.model = _Blended(forest, _logistic(x, y, self._strength), self._share)

    def _choose_strength(self, x: Array, y: Array, folds: Array) -> Array:
        """Returns the scores of the copies with that strength."""
        best = np.zeros((len(y), self.setup.reserved))
        for strength in _STRENGTHS:

            def fit(x: Array, y: Array, strength: float = strength) -> Predictor:
                fitted = _logistic(x, y, strength)
                return lambda rows: np.asarray(fitted.predict_proba(damped(rows)))

            copies = _CrossFitted(fit, x, y, folds, self.setup.reserved)
            scores = copies.scores(x, folds)
            if self._linear_copies and _loss(scores, y) >= _loss(best, y):
                break
            best, self._strength, self._linear_copies = scores, strength, copies
        return best

    def _unseen_by(self, forest: Any, x: Array, y: Array, tried: Array, cases: Array, seed: int) -> Array:
        classes, folds = self.setup.reserved, self._folds[tried]
        self._forest_copies = None
        if (votes := unseen_votes(forest, x[tried], cases[tried], cases)) is not None:
            return votes

        def fit(x: Array, y: Array) -> Predictor:
            predict: Predictor = self._forest.fit(x, y, seed).predict_proba
            return predict

        self._forest_copies = _CrossFitted(fit, x[tried], y[tried], folds, classes)
        return self._forest_copies.scores(x[tried], folds)

    def out_of_bag(self, own: Labelled, indices: Array, cases: Array) -> Array | None:
        if self._linear_copies is None:
            return None
        x, folds = self.view(own.rows[indices]), self._folds[indices]
        if self._forest_copies:
            trees: Array | None = self._forest_copies.scores(x, folds)
        else:
            trees = unseen_votes(self.model.forest, x, cases[indices], cases)
        if trees is None:
            return None
        return self.model.mixed(trees, self._linear_copies.scores(x, folds))

    def left_out_together(self, cases: Array) -> list[tuple[Array, float]]:
        return [(self._folds, 1 - self._share), (self._folds if self._forest_copies else cases, self._share)]

    def retrained(self, data: Labelled, weights: Array, rng: np.random.Generator) -> "Blend | None":
        """Only the forest can bend around a few rows."""
        if self._forest_copies or not self._share:
            return None
        again = Blend(self.setup)
        vars(again).update(vars(self))
        forest = self._forest.fit_again(self.view(data.rows), data.y, weights, rng)
        again.model = replace(self.model, forest=forest)
        return again

    def fit(self, x: Array, y: Array, seed: int) -> _Blended:
        return _Blended(self._forest.fit(x, y, seed), _logistic(x, y, self._strength), self._share)

    def probabilities(self, x: Array) -> Array:
        return self.model.mixed(self.model.forest.predict_proba(x), self.model.logistic.predict_proba(damped(x)))

    def emit_probabilities(self, graph: Graph, x: str) -> str:
        """A model with no share is left out, and so tells nothing."""
        model, terms = self.model, []
        if model.share > 0:
            trees = graph.columns(emit_forest(graph, x, model.forest), range(len(model.logistic.classes_)))
            terms.append(graph.op("Mul", trees, model.share))
        if model.share < 1:
            linear = graph.op("Softmax", graph.affine(emit_damped(graph, x), *weights_by_class(model.logistic)))
            terms.append(graph.op("Mul", linear, 1 - model.share))
        return graph.op("Sum", *terms)


def leads_clearly(right: Array, rival_right: Array) -> bool:
    """McNemar's test, on the rows that just one of two models gets right."""
    lead = right.astype(int) - rival_right
    return bool(lead.sum() > _CLEAR_LEAD * np.sqrt(np.abs(lead).sum()))


def _best_share(trees: Array, linear: Array, y: Array) -> float:
    """A logistic model is sure of itself on rows unlike its own, which are the peers' rows. Its own rows cannot show
    that harm, so on clean labels a forest that is clearly the better of the two stands alone."""
    if leads_clearly(trees.argmax(axis=1) == y, linear.argmax(axis=1) == y) and not is_noisy(trees, y):
        return 1.0
    losses = [_loss(share * trees + (1 - share) * linear, y) + _PULL * (share - 0.5) ** 2 for share in _SHARES]
    return float(_SHARES[np.argmin(losses)])
