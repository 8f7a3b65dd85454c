"""A party as a sender: which of its rows would teach a peer something, which goes next, and what all would buy."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from hmr_common.margin import Margins
from hmr_common.model.formula import class_numbers
from hmr_common.model.parts import Published
from hmr_common.model.scoring import Scorer
from hmr_common.protocol.messages import Outcome, Task
from hmr_common.rows import Array
from hmr_party.fitting.network import Geometry
from hmr_party.methods.gates import selection
from hmr_party.methods.gates.batches import Batches
from hmr_party.methods.gates.tuning import Tuning
from hmr_party.ordinary.choosing import Allowance, ask_rule, choice_at
from hmr_party.ordinary.sample import Sample
from hmr_party.run.context import Context
from hmr_party.state.stores import Choice

Models = Sequence[Published]


class Sender:
    def __init__(self, context: Context, tuning: Tuning, sample: Sample, scorer: Scorer, check: Array) -> None:
        """`scorer` scores the sample out of fold. `check` marks its check rows."""
        self._context, self._tuning, self._sample, self._scorer = context, tuning, sample, scorer
        self._check = check
        self._neighbourhoods: tuple[object, selection.Neighbourhoods] | None = None

    def _blame(self, models: Models) -> tuple[Margins, Array]:
        """For each row, the peer that is to blame for it and could learn from it, or -1."""
        margins = self._scorer.margins(models, self._sample.data.y)
        can_learn = np.array([bool(model.gate) and model.manifest.party != self._context.name for model in models])
        return margins, np.where(margins.violated & can_learn[margins.i_minus], margins.i_minus, -1)

    def _right(self, models: Models) -> tuple[list[Array], int]:
        """For each party, the rows that its base gets right. Then the own party's place."""
        schema, y = self._context.schema, self._sample.data.y
        picked = (self._scorer.outputs(model.manifest.base).scores.argmax(axis=1) for model in models)
        right = [class_numbers(schema, model.manifest)[each] == y for model, each in zip(models, picked, strict=True)]
        return right, [model.manifest.party for model in models].index(self._context.name)

    def _worth_sending(self, models: Models, blamed: Array) -> Array:
        right, me = self._right(models)
        return selection.worth_sending(self._around(models[blamed.max()]), blamed, right, me, self._tuning.systematic)

    def _around(self, gated: Published) -> selection.Neighbourhoods:
        assert gated.gate
        if self._neighbourhoods is None or self._neighbourhoods[0] != gated.gate.sources:
            self._neighbourhoods = gated.gate.sources, self._among(gated, np.ones(len(self._check), bool))
        return self._neighbourhoods[1]

    def _among(self, gated: Published, rows: Array) -> selection.Neighbourhoods:
        """In the space that the gates work in."""
        assert gated.gate
        features, y = self._scorer.features(gated.gate.sources)[rows], self._sample.data.y[rows]
        return selection.Neighbourhoods(Geometry.whitening(features, y)(features), y, self._tuning.neighbours)

    def mendable(self, models: Models) -> Array:
        """For each row, the chance that examples like it would mend it. Only rows that may leave are looked at."""
        free = self._context.may_leave[self._sample.indices]
        blamed, chances = self._blame(models)[1][free], np.zeros(len(free))
        if len(blamed) > 1 and blamed.max() >= 0:
            right, me = self._right(models)
            right, around = [each[free] for each in right], self._among(models[blamed.max()], free)
            lead = selection.lead_over_flat_borders(around.rows, around.y, right[me])
            chances[free] = lead * selection.worth_sending(around, blamed, right, me, self._tuning.systematic)
        return chances

    def choose(self, task: Task, models: Models, allowance: Allowance) -> Choice | Outcome:
        context, sample = self._context, self._sample
        parties, (margins, blamed) = [model.manifest.party for model in models], self._blame(models)
        if not margins.violated.any():
            return "no_violations"
        wanted = self._yet_to_send(blamed, allowance)
        if wanted.any() and not context.settings.selection:
            wanted &= self._worth_sending(models, blamed)
        allowed = wanted & allowance.permits(sample.indices)[np.arange(len(blamed)), blamed]
        batches = self._batches(task, models, allowance, np.where(allowed, blamed, -1))
        allowed &= batches.receivers()[blamed]
        if not allowed.any():
            return _obstacle(batches, np.bincount(blamed[wanted], minlength=len(models)))
        if context.settings.selection:
            place = ask_rule(context, task, sample.indices, margins, np.flatnonzero(allowed), parties)
            if place is None:
                return "no_progress"
        else:
            sent = np.flatnonzero(np.isin(sample.indices, [row for row, _ in allowance.pending]))
            around, rng = self._around(models[blamed.max()]), context.rng("choose", task.number)
            # A check row that had been sent would vote for having been learned, so those go last.
            if (allowed & ~self._check).any():
                allowed &= ~self._check
            place = selection.most_useful(around, allowed, blamed, sent, rng)
        choice = choice_at(place, sample.indices[place], margins, parties, [blamed[place]])
        return choice.but(more_follow=not batches.is_last(blamed[place]))

    @cached_property
    def _contents(self) -> Array:
        """A number for each row, which identical rows share."""
        keys = self._context.setup.kind.row_keys(self._sample.data.rows)
        labelled = np.c_[keys, self._sample.data.y.astype(keys.dtype)]
        return np.asarray(np.unique(labelled, axis=0, return_inverse=True)[1])

    def _yet_to_send(self, blamed: Array, allowance: Allowance) -> Array:
        has = allowance.already_has(self._sample.indices)
        by_content = np.zeros((self._contents.max() + 1, has.shape[1]), bool)
        rows, parties = np.nonzero(has)
        by_content[self._contents[rows], parties] = True
        return np.asarray((blamed >= 0) & ~by_content[self._contents, blamed])

    def _batches(self, task: Task, models: Models, allowance: Allowance, receivers: Array) -> Batches:
        """`receivers` has the party that each row may go to, or -1."""
        waiting_at = [to for _, to in allowance.pending]
        ready = [len(np.unique(self._contents[receivers == party])) for party in range(len(models))]
        return Batches(
            least=np.array([max(model.manifest.batch, 1) for model in models]),
            begun=np.array([waiting_at.count(model.manifest.party) for model in models]),
            ready=np.minimum(ready, allowance.room or len(receivers)),
            budget_left=task.budget_left,
            budget=self._context.run.budget,
        )


def _obstacle(batches: Batches, wanted: Array) -> Outcome:
    """Why no batch can be completed. `wanted` counts the rows for each party, whether or not they may leave."""
    missing = np.maximum(batches.least - batches.begun, 1)
    if (batches.ready >= missing).any():
        return "budget"
    return "policy" if (wanted >= missing).any() else "no_progress"
