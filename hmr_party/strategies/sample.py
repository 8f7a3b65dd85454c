"""A bounded sample of a party's training rows, and how its own model would score them if they were new.

A model is too sure of the rows that it was trained on. Weights fitted to those scores would trust it too much.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from hmr_common.errors import InputError
from hmr_common.names import column_key
from hmr_common.rows import NUMBERS, TEXTS, Array, Labelled, Rows
from hmr_party.learners.base import Learner, gather_classes
from hmr_party.learners.catalogue import is_costly, make_learner
from hmr_party.learners.noisiness import is_noisy
from hmr_party.plugins.user_code import blaming
from hmr_party.rows import holdout
from hmr_party.strategies.briefing import Briefing
from hmr_party.strategies.surrogates import surrogates_of

SAMPLE_ROWS = 5000
_LEAST_OF_A_CLASS = 20
_ALL_FOLDS_UP_TO = 1500  # rows; a larger party has enough in its first fold


def sample_of(y: Array, size: int, rng: np.random.Generator) -> Array:
    """Sorted indices, drawn at random, but with some rows of every class."""
    order = rng.permutation(len(y))
    least = min(_LEAST_OF_A_CLASS, max(1, size // (y.max() + 1)))
    return np.union1d(order[:size], order[holdout.rank_within(y[order]) < least])


def _shuffled(rows: Rows, briefing: Briefing) -> Rows:
    """Made-up rows of a table. Each column is shuffled by its name, so the order of the columns does not matter."""
    schema, inputs = briefing.setup.schema, {name: cells.copy() for name, cells in rows.inputs.items()}
    for name, columns in ((NUMBERS, schema.numbers), (TEXTS, schema.texts)):
        for place, column in enumerate(columns):
            briefing.secret_rng("pool", column_key(column.name)).shuffle(inputs[name][:, place])
    return Rows(inputs)


class Sample:
    """`indices` are among the training rows, and `folds` go with them. Copies, and a group, share a fold."""

    def __init__(self, briefing: Briefing) -> None:
        self._briefing = briefing
        self._learner: Learner | None = None
        local = briefing.local
        self._all_folds = (holdout.lots(local.together, briefing.run.seed + 1) * holdout.FOLDS).astype(int)
        self.indices = sample_of(local.training.y, SAMPLE_ROWS, briefing.secret_rng("sample"))
        self.data, self.folds = local.training[self.indices], self._all_folds[self.indices]

    def row_weights(self, places: Array) -> Array:
        """The sample favours rare classes. For some of its rows, these give each class its true share again."""
        y = self.data.y[places]
        weights = np.bincount(self._briefing.local.training.y)[y] / np.bincount(y)[y]
        return np.asarray(weights / weights.mean())

    def trained_learner(self) -> Learner:
        """A new learner, trained on all the training rows. It is the same every time."""
        self._learner = self._trained(np.ones(len(self._all_folds), bool))[0]
        return self._learner

    def _trained(self, rows: Array) -> tuple[Learner, Array]:
        """On some of the training rows, and the own classes that those have."""
        briefing, own = self._briefing, self._briefing.local.own
        setup, known = briefing.setup, np.arange(briefing.setup.reserved)
        if not rows.all():
            known, y = np.unique(own.y[rows], return_inverse=True)
            cases = None if setup.cases is None else np.unique(setup.cases[rows], return_inverse=True)[1]
            setup = replace(setup, classes=tuple(setup.classes[k] for k in known), cases=cases)
            own = Labelled(own.rows[rows], y)
        with blaming("training the model failed"):
            learner = make_learner(briefing.model, setup)
            learner.train(own, briefing.training_rng("train"))
        return learner, known

    @property
    def came_trained(self) -> bool:
        briefing = self._briefing
        if isinstance(briefing.model, str):
            return False
        if self._learner:
            return self._learner.pretrained
        with blaming("scoring with the model failed"):
            learner = make_learner(briefing.model, briefing.setup)
            return learner.comes_trained(briefing.local.own, briefing.training_rng("train"))

    @property
    def is_noisy(self) -> bool:
        """Whether the own model explains little of the labels."""
        places, scores = self.unseen
        return bool(len(places)) and is_noisy(scores, self._briefing.local.targets[self.data.y[places]])

    def taught(self, examples: Labelled) -> tuple[Learner, Array] | None:
        """The own model after those examples' surrogates, and its scores for the sample as if that were new.

        None if it is not a built-in model that can do both. It is the same every time.
        """
        briefing, own = self._briefing, self._briefing.local.own
        if not isinstance(briefing.model, str) or is_costly(briefing.model) or briefing.setup.reserved == 1:
            return None
        if len(self.unseen[0]) < len(self.indices) or not briefing.may_leave[self.indices].any():
            return None
        first = self._learner or self.trained_learner()
        pool, originals = self._pool
        places, _ = surrogates_of(
            first.view(examples.rows), briefing.local.targets[examples.y], first.view(pool.rows), pool.y
        )
        if not len(places):
            return None
        # A row is added once, however many examples it stands for, so that it cannot fill a leaf by itself.
        added, counts = np.unique(places, return_counts=True)
        data, weights = Labelled.join([own, pool[added]]), np.r_[np.ones(len(own)), counts]
        if (learner := first.taught(data, weights, briefing.secret_rng("lesson", len(examples)))) is None:
            return None
        assert briefing.setup.cases is not None
        copied = originals[added[added < len(originals)]]
        scores = learner.out_of_bag(own, self.indices, np.r_[briefing.setup.cases, briefing.setup.cases[copied]])
        return None if scores is None else (learner, scores)

    @cached_property
    def _pool(self) -> tuple[Labelled, Array]:
        """The sample and then made-up rows of the reserved class, and where the former are among the training rows.

        Examples are errors, so the rows that the own model is least sure of come first, to be the landmarks.
        """
        briefing, (places, scores) = self._briefing, self.unseen
        sureness = scores[np.arange(len(places)), briefing.local.targets[self.data.y[places]]]
        originals = self.indices[places[np.argsort(sureness, kind="stable")]]
        originals = originals[briefing.may_leave[originals]]  # a surrogate stands out in the model
        rows = _shuffled(self.data.rows[briefing.may_leave[self.indices]], briefing)
        made_up = Labelled(rows, np.full(len(rows), briefing.setup.reserved))
        return Labelled.join([briefing.local.own[originals], made_up]), originals

    @cached_property
    def unseen(self) -> tuple[Array, Array]:
        """Places in the sample, and the own model's scores there from copies of it that did not see those rows.

        There are none where no such copy can be had: the model came trained, or is a network for images.
        """
        briefing, local = self._briefing, self._briefing.local
        places, scores = [np.zeros(0, int)], [np.zeros((0, briefing.setup.reserved))]
        if not briefing.setup.kind.has_columns and is_costly(briefing.model):
            return places[0], scores[0]
        learner = self._learner or self.trained_learner()
        assert briefing.setup.cases is not None
        if (found := learner.out_of_bag(local.own, self.indices, briefing.setup.cases)) is not None:
            return np.arange(len(found)), found
        few = len(local.training) <= _ALL_FOLDS_UP_TO and not learner.costly
        for fold in range(0 if learner.pretrained else holdout.FOLDS if few else 1):
            inside = np.flatnonzero(self.folds == fold)
            if not 0 < len(inside) < len(self.folds):
                continue
            try:
                copy, known = self._trained(self._all_folds != fold)
            except InputError:  # a user's model may insist on every class, or on more rows
                continue
            places.append(inside)
            scores.append(copy.scores(self.data.rows[inside]) @ gather_classes(known, briefing.setup.reserved))
        return np.concatenate(places), np.concatenate(scores)


class AsIfNew:
    """Scores some rows of the sample. An own base gives way there to copies of it that did not see a row."""

    def __init__(self, briefing: Briefing, sample: Sample, rows: Array) -> None:
        self.rows, self.scorer = rows, briefing.scorer(sample.data.rows[rows])
        self.bases: set[str] = set()

    def add(self, base: str, places: Array, unseen: Array, output: str = "scores") -> None:
        """`unseen` has the copies' output at those places in the sample."""
        inside, place_among_rows = self.rows[places], np.cumsum(self.rows) - 1
        getattr(self.scorer.pin(base), output)[place_among_rows[places[inside]]] = unseen[inside]
        self.bases.add(base)
