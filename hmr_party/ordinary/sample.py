"""A bounded sample of a party's training rows, and its own model's out-of-fold scores for them.

A model is overconfident on its training rows, so weights fitted to those scores would trust it too much.
"""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from hmr_common.errors import InputError
from hmr_common.names import column_key
from hmr_common.rows import NUMBERS, TEXTS, Array, Labelled, Rows
from hmr_party.fitting.surrogates import surrogates_of
from hmr_party.importers.catalogue import is_costly, make_learner
from hmr_party.learners.base import Learner, gather_classes
from hmr_party.learners.noisiness import is_noisy
from hmr_party.plugins.user_code import blaming
from hmr_party.rows import holdout
from hmr_party.run.context import Context

SAMPLE_ROWS = 5000
_LEAST_OF_A_CLASS = 20
_ALL_FOLDS_UP_TO = 1500  # rows; a larger party has enough in its first fold


class Scored(NamedTuple):
    """Places in the sample, and what copies of a model that did not train on those rows say of them."""

    places: Array
    scores: Array


class Retrained(NamedTuple):
    learner: Learner
    out_of_fold: Scored


def sample_of(y: Array, size: int, rng: np.random.Generator) -> Array:
    """Sorted indices, drawn at random, but with some rows of every class."""
    order = rng.permutation(len(y))
    least = min(_LEAST_OF_A_CLASS, max(1, size // (y.max() + 1)))
    return np.union1d(order[:size], order[holdout.rank_within(y[order]) < least])


def _shuffled(rows: Rows, context: Context) -> Rows:
    """Made-up rows of a table. Each column is shuffled by its name, so the order of the columns does not matter."""
    schema, inputs = context.schema, {name: cells.copy() for name, cells in rows.inputs.items()}
    for name, columns in ((NUMBERS, schema.numbers), (TEXTS, schema.texts)):
        for place, column in enumerate(columns):
            context.secret_rng("pool", column_key(column.name)).shuffle(inputs[name][:, place])
    return Rows(inputs)


class Sample:
    """`indices` are among the training rows, and `folds` go with them. Copies, and a group, share a fold."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._learner: Learner | None = None
        self._is_by_the_bag = False  # whether the learner itself has given the scores out of fold
        local = context.local
        self._all_folds = (holdout.lots(local.together, context.run.seed + 1) * holdout.FOLDS).astype(int)
        self.indices = sample_of(local.training.y, SAMPLE_ROWS, context.secret_rng("sample"))
        self.data, self.folds = local.training[self.indices], self._all_folds[self.indices]

    def row_weights(self, places: Array) -> Array:
        """The sample favours rare classes. For some of its rows, these give each class its true share again."""
        y = self.data.y[places]
        weights = np.bincount(self._context.local.training.y)[y] / np.bincount(y)[y]
        return np.asarray(weights / weights.mean())

    def trained_learner(self) -> Learner:
        """A new learner, trained on all the training rows. It is the same every time."""
        self._learner = self.trained_on(np.ones(len(self._all_folds), bool))[0]
        return self._learner

    @property
    def learner(self) -> Learner:
        return self._learner or self.trained_learner()

    def trained_on(self, rows: Array, built_in: str | None = None) -> tuple[Learner, Array]:
        """A learner for some of the training rows, and the own classes that those have. It may be a `built_in` one."""
        context, own = self._context, self._context.local.own
        setup, known = context.setup, np.arange(context.setup.reserved)
        if not rows.all():
            known, y = np.unique(own.y[rows], return_inverse=True)
            cases = None if setup.cases is None else np.unique(setup.cases[rows], return_inverse=True)[1]
            setup = replace(setup, classes=tuple(setup.classes[k] for k in known), cases=cases)
            own = Labelled(own.rows[rows], y)
        if built_in:
            setup = replace(setup, settings=setup.settings.but(options={}), given=None)
        with blaming("training the model failed"):
            learner = make_learner(built_in or context.model, setup)
            learner.train(own, context.training_rng("train"))
        return learner, known

    @cached_property
    def came_trained(self) -> bool:
        context = self._context
        if isinstance(context.model, str):
            return False
        if self._learner:
            return self._learner.pretrained
        with blaming("scoring with the model failed"):
            learner = make_learner(context.model, context.setup)
            return learner.comes_trained(context.local.own, context.training_rng("train"))

    @property
    def is_noisy(self) -> bool:
        """Whether the own model explains little of the labels."""
        places, scores = self.out_of_fold
        return bool(len(places)) and is_noisy(scores, self._context.local.targets[self.data.y[places]])

    def retrained(self, examples: Labelled) -> Retrained | None:
        """Train the own model again, with those examples' surrogates.

        None if it is not a built-in model that can then give out-of-fold scores. It is the same every time.
        """
        context, own = self._context, self._context.local.own
        if not isinstance(context.model, str) or is_costly(context.model) or context.setup.reserved == 1:
            return None
        if context.settings.publish != "model":
            return None
        if len(self.out_of_fold.places) < len(self.indices) or not context.may_leave[self.indices].any():
            return None
        first = self.learner
        pool, originals = self._pool
        places, _ = surrogates_of(
            first.view(examples.rows), context.local.targets[examples.y], first.view(pool.rows), pool.y
        )
        if not len(places):
            return None
        # A row is added once, however many examples it stands for, so that it cannot fill a leaf by itself.
        added, counts = np.unique(places, return_counts=True)
        data, weights = Labelled.join([own, pool[added]]), np.r_[np.ones(len(own)), counts]
        if (learner := first.retrained(data, weights, context.secret_rng("lesson", len(examples)))) is None:
            return None
        assert context.setup.cases is not None
        copied = originals[added[added < len(originals)]]
        scores = learner.out_of_bag(own, self.indices, np.r_[context.setup.cases, context.setup.cases[copied]])
        return None if scores is None else Retrained(learner, Scored(np.arange(len(scores)), scores))

    @cached_property
    def _pool(self) -> tuple[Labelled, Array]:
        """The sample and then made-up rows of the reserved class, and where the former are among the training rows.

        Examples are errors, so the rows that the own model is least sure of come first, to be the landmarks.
        """
        context, (places, scores) = self._context, self.out_of_fold
        sureness = scores[np.arange(len(places)), context.local.targets[self.data.y[places]]]
        originals = self.indices[places[np.argsort(sureness, kind="stable")]]
        originals = originals[context.may_leave[originals]]  # a surrogate stands out in the model
        rows = _shuffled(self.data.rows[context.may_leave[self.indices]], context)
        made_up = Labelled(rows, np.full(len(rows), context.setup.reserved))
        return Labelled.join([context.local.own[originals], made_up]), originals

    def at_even_rates(self) -> Scored:
        """`out_of_fold`, as if each copy had met every class at its true rate.

        A copy that lacks some cases takes their class for rarer. That alone makes a weak model rank worse than chance.
        """
        (places, scores), y, cases = self.out_of_fold, self._context.local.own.y, self._context.setup.cases
        assert cases is not None
        counts, rows = np.bincount(y, minlength=scores.shape[1]), self.indices[places]
        met = np.zeros(scores.shape)
        for keys, weight in self.learner.left_out_together(cases) if self._is_by_the_bag else [(self._all_folds, 1)]:
            left = (
                counts
                - sparse.csr_array((np.ones(len(y)), (keys, y)), (keys.max() + 1, len(counts)))[keys[rows]].toarray()
            )
            met += weight * (left + 0.5) / (left + 0.5).sum(axis=1, keepdims=True)
        evened = scores * (counts + 0.5) / met
        return Scored(places, evened / evened.sum(axis=1, keepdims=True).clip(1e-30))

    @cached_property
    def out_of_fold(self) -> Scored:
        """There are none if the model came trained, or is a network for images."""
        context, local = self._context, self._context.local
        places, scores = [np.zeros(0, int)], [np.zeros((0, context.setup.reserved))]
        if not context.setup.kind.has_columns and is_costly(context.model):
            return Scored(places[0], scores[0])
        learner = self.learner
        assert context.setup.cases is not None
        if (found := learner.out_of_bag(local.own, self.indices, context.setup.cases)) is not None:
            self._is_by_the_bag = True
            return Scored(np.arange(len(found)), found)
        few = len(local.training) <= _ALL_FOLDS_UP_TO and not learner.costly
        for fold in range(0 if learner.pretrained else holdout.FOLDS if few else 1):
            inside = np.flatnonzero(self.folds == fold)
            if not 0 < len(inside) < len(self.folds):
                continue
            try:
                copy, known = self.trained_on(self._all_folds != fold)
            except InputError:  # a user's model may insist on every class, or on more rows
                continue
            places.append(inside)
            scores.append(copy.scores(self.data.rows[inside]) @ gather_classes(known, context.setup.reserved))
        return Scored(np.concatenate(places), np.concatenate(scores))


class OutOfFold:
    """Scores some rows of the sample. An own base gives way there to copies of it that did not see a row."""

    def __init__(self, context: Context, sample: Sample, rows: Array) -> None:
        self.rows, self.scorer = rows, context.scorer(sample.data.rows[rows])
        self.bases: set[str] = set()

    def add(self, base: str, copies: Scored, output: str = "scores") -> None:
        """`output` names the base's output that they replace."""
        places, scores = copies
        inside, place_among_rows = self.rows[places], np.cumsum(self.rows) - 1
        getattr(self.scorer.pin(base), output)[place_among_rows[places[inside]]] = scores[inside]
        self.bases.add(base)
