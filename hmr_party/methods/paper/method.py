"""Algorithm 1 at one party: draw a row, compute its margin, and on a violation give it to i+ and i-."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from hmr_common import logs
from hmr_common.model.parts import Published
from hmr_common.protocol.messages import Outcome, Task
from hmr_common.protocol.tasks import TaskKind
from hmr_common.rows import Array, Labelled
from hmr_party.learners.base import Correction, Learner, Lesson
from hmr_party.models.export import export_base, with_new_weights
from hmr_party.ordinary.choosing import Allowance, ask_rule, choice_at
from hmr_party.ordinary.method import Ordinary, Step
from hmr_party.ordinary.publishing import NewVersion, first_base
from hmr_party.plugins import Calibration
from hmr_party.plugins.pickling import pickled
from hmr_party.plugins.user_code import blaming, load_object
from hmr_party.run.context import Context
from hmr_party.state.checkpoints import Checkpoints
from hmr_party.state.stores import Choice, HeldExample

ROWS_A_TURN = 4096
_FIRST_ROWS, _MOST_ROWS_AT_ONCE = 16, 1024  # the first few often hold a violation, so the search widens from there
_REPAIR_COPIES = 5


def _hardest(learner: Learner, own: Labelled) -> Array:
    """Extra copies for a free repair, which on the same rows would only give the same model again.

    They go to the lowest-scoring tenth of the rows, and at least ten, so that no single row drives the change.
    """
    scores = np.concatenate([learner.scores(batch) for batch in own.rows.batches(10_000)])[np.arange(len(own)), own.y]
    copies = np.zeros(len(own), int)
    copies[np.argsort(scores, kind="stable")[: max(10, len(own) // 10)]] = _REPAIR_COPIES
    return copies


class Paper(Ordinary):
    """Examples change the party's own model, so the learner behind each version is kept as a checkpoint."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._loaded: Learner | None = None
        self._checked = ""  # the layout of the last export
        self._obstacle: tuple[int, Outcome] = (-1, "no_violations")

    def first_version(self) -> NewVersion:
        learned = self.context.learned_examples()  # only in an update
        learner = self._rebuilt() if learned else self.sample.trained_learner()
        new = first_base(self.context, learner, embed=False, everything=self._with(learned).rows)
        return replace(new, checkpoint=pickled(learner))

    def kept_version(self) -> NewVersion | None:
        """Here the base itself learns from examples, so it cannot stay once one of them is erased."""
        kept, store, earlier = super().kept_version(), self.context.store, self.context.store.earlier
        if kept is None or earlier is None or store.erased_lessons() != earlier.forgotten:
            return None
        return replace(kept, checkpoint=Checkpoints(self.context.folder).content(earlier.checkpoint))

    def steps(self) -> Mapping[TaskKind, Step]:
        return dict.fromkeys((TaskKind.LEARN, TaskKind.SETTLE), Step(self._learn))

    def learner(self) -> Learner:
        """The learner behind the latest version."""
        context = self.context
        if self._loaded is None:
            try:
                learner: Learner = Checkpoints(context.folder).load(context.store.checkpoint)
                learner.setup = context.setup
                learner.scores(context.local.training.rows[:1])
            except Exception as error:  # it was erased, or a library has changed, which can fail in any way
                logs.warning("checkpoint rebuilt", error=type(error).__name__)
                learner = self._rebuilt()
            self._loaded = learner
        return self._loaded

    def _rebuilt(self) -> Learner:
        """From the party's rows and the examples that it has learned. The weights of free repairs are lost."""
        learner = copy.deepcopy(self.sample.trained_learner())  # the sample goes on using its own
        learner.setup = self.context.setup
        learned = self.context.learned_examples()
        return self._calibrated(learner, learned, learned, self.context.training_rng("rebuild")) if learned else learner

    def choose(self, task: Task, models: Sequence[Published], allowance: Allowance) -> Choice | Outcome:
        """The first violation in a random order, which is a uniform draw among the violations."""
        context = self.context
        order = context.rng("order", task.epoch).permutation(len(context.local.training))
        window = order[task.attempt * ROWS_A_TURN :][:ROWS_A_TURN] if allowance.only is None else allowance.only
        if self._obstacle[0] != task.epoch:
            self._obstacle = task.epoch, "no_violations"
        size = ROWS_A_TURN if context.settings.selection else _FIRST_ROWS
        while len(window):
            if choice := self._search(task, window[:size], models, allowance):
                return choice
            window, size = window[size:], min(2 * size, _MOST_ROWS_AT_ONCE)
        return "more" if (task.attempt + 1) * ROWS_A_TURN < len(order) else self._obstacle[1]

    def _search(self, task: Task, indices: Array, models: Sequence[Published], allowance: Allowance) -> Choice | None:
        context, parties = self.context, [model.manifest.party for model in models]
        me, sample = parties.index(context.name), context.local.training[indices]
        scorer = context.scorer(sample.rows)
        margins = scorer.margins(models, sample.y)
        each = np.arange(len(parties))
        involved = margins.violated[:, None] & ((margins.i_plus[:, None] == each) | (margins.i_minus[:, None] == each))
        others = involved & (each != me)
        wanted = others & ~allowance.already_has(indices)
        allowed = wanted & allowance.permits(indices)
        learner = self.learner()
        free = margins.violated & ~others.any(axis=1) & allowance.may_repair & (not learner.online)
        places = np.flatnonzero(allowed.any(axis=1) | free)
        place = places[0] if len(places) else None
        if len(places) and context.settings.selection:
            place = ask_rule(context, task, indices, margins, places, parties)
        if place is None:
            if margins.violated.any() and self._obstacle[1] != "policy":
                self._obstacle = task.epoch, "policy" if (wanted & ~allowed).any() else "no_progress"
            return None
        choice = choice_at(place, indices[place], margins, parties, np.flatnonzero(allowed[place]).tolist())
        # The sender calibrates too. A network skips that epoch when it already scores the row well.
        scores_well = scorer.scores(models[me])[place, context.local.targets[sample.y[place]]] > 0.5
        return choice.but(sender_learns=bool(involved[place, me] and not (learner.costly and scores_well)))

    def _learn(self, task: Task, models: Sequence[Published]) -> NewVersion | None:
        has_learned_all = all(held.learned for held in self.context.store.examples())
        return None if has_learned_all else self._retrained(task, emphasises=False)

    def repair(self, task: Task) -> NewVersion:
        return self._retrained(task, emphasises=self.context.setup.kind.has_columns)

    def _retrained(self, task: Task, emphasises: bool) -> NewVersion:
        context, own, learner = self.context, self.context.local.own, self.learner()
        self._loaded = None  # it is about to differ from its checkpoint
        examples = context.store.examples()
        rng, new = context.training_rng("calibrate", task.number), [held for held in examples if not held.learned]
        if emphasises:
            learner.emphasis = learner.emphasis + _hardest(learner, own)
        learner = self._calibrated(learner, examples, new, rng)
        with blaming(f"calibrating the {learner.name} model failed"):
            base = with_new_weights(learner, self._checked)
            base = base or export_base(learner, own, self._with(examples).rows, False, rng)
        self._checked = base.layout
        learned = [held.example.exchange for held in new]
        return replace(NewVersion.of(base), learned=learned, checkpoint=pickled(learner))

    def _with(self, examples: Sequence[HeldExample], own: Labelled | None = None) -> Labelled:
        training = self.context.local.training if own is None else own
        return Labelled.join([training, self.context.labelled(examples)]) if examples else training

    def _calibrated(
        self, learner: Learner, examples: Sequence[HeldExample], new: Sequence[HeldExample], rng: np.random.Generator
    ) -> Learner:
        local, steps = self.context.local, [self._correction(held) for held in new]
        own = local.training
        if (wanted := learner.rows_to_calibrate_on(len(own))) < len(own):
            own = own[rng.choice(len(own), wanted, replace=False)]
        lesson = Lesson(local.for_learner(self._with(examples, own)), len(own), steps, learner.emphasis)
        with blaming(f"calibrating the {learner.name} model failed"):
            if self.context.settings.calibration:
                return self._custom(learner, lesson, rng)
            learner.calibrate(lesson, rng)
        return learner

    def _correction(self, held: HeldExample) -> Correction:
        context, example = self.context, held.example
        row = context.local.for_learner(context.labelled([held]))
        place = context.schema.positions.get(example.wrong_label)  # an update may have dropped that class
        wrong = context.setup.reserved if place is None else context.local.targets[place]
        raises = example.i_plus == context.name or row.y[0] == context.setup.reserved
        lowers = example.i_minus == context.name and wrong != context.setup.reserved
        return Correction(row.rows, int(row.y[0]) if raises else None, int(wrong) if lowers else None)

    def _custom(self, learner: Learner, lesson: Lesson, rng: np.random.Generator) -> Learner:
        from hmr_party.importers.estimator import Estimator

        setup, y = self.context.setup, lesson.data.y
        if len(np.unique(y)) < 2:
            return learner
        given = Calibration(learner.view(lesson.data.rows), y, np.arange(len(y)) >= lesson.own, setup.reserved, rng)
        fitted = load_object(setup.settings.calibration or "")(given)
        adopted = Estimator(replace(setup, settings=setup.settings.but(options={})), fitted)
        adopted.view, adopted.targets = learner.view, np.asarray(getattr(fitted, "classes_", np.unique(y)))
        return adopted


METHOD = Paper
