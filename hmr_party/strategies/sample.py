"""A bounded sample of a party's training rows, and how its own model would score them if they were new.

A model is too sure of the rows that it was trained on. Weights fitted to those scores would trust it too much.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from hmr_common.errors import InputError
from hmr_common.rows import Array, Labelled
from hmr_party.learners.base import Learner, gather_classes
from hmr_party.learners.catalogue import is_costly, make_learner
from hmr_party.plugins.user_code import blaming
from hmr_party.rows import holdout
from hmr_party.strategies.briefing import Briefing

SAMPLE_ROWS = 5000
_LEAST_OF_A_CLASS = 20
_ALL_FOLDS_UP_TO = 1500  # rows; a larger party has enough in its first fold


def sample_of(y: Array, size: int, rng: np.random.Generator) -> Array:
    """Sorted indices, drawn at random, but with some rows of every class."""
    order = rng.permutation(len(y))
    least = min(_LEAST_OF_A_CLASS, max(1, size // (y.max() + 1)))
    return np.union1d(order[:size], order[holdout.rank_within(y[order]) < least])


class Sample:
    """`indices` are among the training rows, and `folds` go with them. Copies, and a group, share a fold."""

    def __init__(self, briefing: Briefing) -> None:
        self._briefing = briefing
        self._learner: Learner | None = None
        local = briefing.local
        self._all_folds = (holdout.lots(local.together, briefing.run.seed + 1) * holdout.FOLDS).astype(int)
        self.indices = sample_of(local.training.y, SAMPLE_ROWS, briefing.secret_rng("sample"))
        self.data, self.folds = local.training[self.indices], self._all_folds[self.indices]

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
            setup, own = replace(setup, classes=tuple(setup.classes[k] for k in known)), Labelled(own.rows[rows], y)
        with blaming("training the model failed"):
            learner = make_learner(briefing.model, setup)
            learner.train(own, briefing.training_rng("train"))
        return learner, known

    @cached_property
    def unseen(self) -> tuple[Array, Array]:
        """Places in the sample, and the own model's scores there from copies of it that did not see those rows.

        There are none where no such copy can be had: the model came trained, or is a network for images.
        """
        briefing, local = self._briefing, self._briefing.local
        places, scores = [np.zeros(0, int)], [np.zeros((0, briefing.setup.reserved))]
        if not briefing.setup.kind.has_columns and is_costly(briefing.model):
            return places[0], scores[0]
        learner, self._learner = self._learner or self.trained_learner(), None
        cases = np.unique(local.together, return_inverse=True)[1]
        if (found := learner.out_of_bag(local.own, self.indices, cases)) is not None:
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
