"""A party's checks of its own training rows, and what it tells its operator of them."""

from functools import cached_property

import numpy as np

from hmr_common.errors import InputError
from hmr_common.measures.flattery import Flattery, of_flattery, of_giveaways
from hmr_common.measures.judging import Answers
from hmr_common.rows import Array
from hmr_party.honesty.giveaways import find_giveaways
from hmr_party.honesty.neighbours import find_flattery
from hmr_party.importers.catalogue import is_costly
from hmr_party.learners.base import gather_classes
from hmr_party.ordinary.sample import Sample
from hmr_party.run.context import Context


class Honesty:
    """Only tables are checked."""

    def __init__(self, context: Context, sample: Sample) -> None:
        self._context, self._sample = context, sample

    @cached_property
    def giveaways(self) -> list[str]:
        context = self._context
        if not context.setup.kind.has_columns:
            return []
        found = find_giveaways(context.local.training, context.schema, context.rng("giveaways"))
        if found:
            context.note(of_giveaways(found))
        return found

    @cached_property
    def flattery(self) -> Flattery | None:
        """Under `time` the held-back rows lie apart already."""
        context, local = self._context, self._context.local
        if not context.setup.kind.has_columns or not len(local.held_back) or context.settings.time:
            return None
        try:
            found = find_flattery(local.training, local.together, context.schema, local.left_out, self._fit)
        except InputError:  # a user's model may insist on every class, or on more rows
            return None
        if found:
            context.note(of_flattery(found))
        return found

    def _fit(self, trained_on: Array, asked: Array) -> Answers:
        """A forest stands in for a model that came trained, or that is slow to train."""
        context, rows = self._context, np.zeros(len(self._context.local.training), bool)
        rows[trained_on] = True
        needs_another = self._sample.came_trained or is_costly(context.model)
        learner, known = self._sample.trained_on(rows, "forest" if needs_another else None)
        scores = learner.scores(context.local.training.rows[asked]) @ gather_classes(known, context.setup.reserved)
        return Answers.of(scores, context.local.classes)
