"""Strategy `paper`: Algorithm 1 of Wu, Liu and Zhou (2019), at one party.

Draw a row; compute its margin; on a violation give it to i+ and i-, who calibrate and publish again.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import cloudpickle
import numpy as np

from hmr_common.model.parts import Published
from hmr_common.protocol import Outcome, Task
from hmr_common.records import digest
from hmr_common.rows import Array, Labelled
from hmr_party.learners.base import Learner, Lesson, Step
from hmr_party.plugins import Calibration
from hmr_party.publishing import export_base
from hmr_party.store import Held
from hmr_party.strategy import Choice, Limits, Site, Update, ask_rule
from hmr_party.user_code import blaming, load_object

ROWS_A_TURN = 4096
_ROWS_AT_ONCE = 256
_REPAIR_COPIES = 5


def _hardest(learner: Learner, own: Labelled) -> Array:
    """Extra copies for a free repair, which on the same rows would only give the same model again.

    They go to the lowest-scoring tenth of the rows, and at least ten, so that no single row drives the change.
    """
    scores = np.concatenate([learner.scores(batch) for batch in own.rows.batches(10_000)])[np.arange(len(own)), own.y]
    copies = np.zeros(len(own), int)
    copies[np.argsort(scores, kind="stable")[: max(10, len(own) // 10)]] = _REPAIR_COPIES
    return copies


class Paper:
    def __init__(self, site: Site, learner: Callable[[], Learner]) -> None:
        self._site, self._learner = site, learner
        self._obstacle: tuple[int, Outcome] = (-1, "no_violations")

    def choose(self, task: Task, models: Sequence[Published], limits: Limits) -> Choice | Outcome:
        """The first violation in a random order, which is a uniform draw among the violations."""
        site = self._site
        order = site.rng("order", task.epoch).permutation(len(site.holdings.training))
        window = order[task.attempt * ROWS_A_TURN :][:ROWS_A_TURN] if limits.only is None else limits.only
        if self._obstacle[0] != task.epoch:
            self._obstacle = task.epoch, "no_violations"
        size = ROWS_A_TURN if site.setup.settings.selection else _ROWS_AT_ONCE
        for start in range(0, len(window), size):
            if choice := self._search(task, window[start : start + size], models, limits):
                return choice
        return "more" if (task.attempt + 1) * ROWS_A_TURN < len(order) else self._obstacle[1]

    def _search(self, task: Task, indices: Array, models: Sequence[Published], limits: Limits) -> Choice | None:
        site, parties = self._site, [model.manifest.party for model in models]
        me, sample = parties.index(site.name), site.holdings.training[indices]
        scorer = site.scorer(sample.rows)
        margins = scorer.margins(models, sample.y)
        each = np.arange(len(parties))
        involved = margins.violated[:, None] & ((margins.i_plus[:, None] == each) | (margins.i_minus[:, None] == each))
        others = involved & (each != me)
        wanted = others & ~limits.already_has(indices)
        allowed = wanted & limits.permits(indices)
        learner = self._learner()
        free = margins.violated & ~others.any(axis=1) & limits.may_repair & (not learner.online)
        places = np.flatnonzero(allowed.any(axis=1) | free)
        place = places[0] if len(places) else None
        if len(places) and site.setup.settings.selection:
            place = ask_rule(site, task, indices, margins, places, parties)
        if place is None:
            if margins.violated.any() and self._obstacle[1] != "policy":
                self._obstacle = task.epoch, "policy" if (wanted & ~allowed).any() else "no_progress"
            return None
        choice = Choice.at(place, indices[place], margins, parties, np.flatnonzero(allowed[place]).tolist())
        # The sender calibrates too. A network skips that epoch when it already scores the row well.
        scores_well = scorer.scores(models[me])[place, site.holdings.targets[sample.y[place]]] > 0.5
        return replace(choice, sender_learns=bool(involved[place, me] and not (learner.costly and scores_well)))

    def learn(self, task: Task, models: Sequence[Published], examples: Sequence[Held]) -> Update | None:
        if task.kind != "turn" and all(held.learned for held in examples):
            return None
        site, holdings, learner = self._site, self._site.holdings, self._learner()
        rng, new = site.rng("calibrate", task.number), [held for held in examples if not held.learned]
        data = Labelled.join([holdings.training, site.labelled(examples)]) if examples else holdings.training
        if task.kind == "turn" and not site.setup.schema.image:
            learner.emphasis = learner.emphasis + _hardest(learner, holdings.for_learner(holdings.training))
        steps = [self._step(held) for held in new]
        lesson = Lesson(holdings.for_learner(data), len(holdings.training), steps, learner.emphasis)
        with blaming(f"calibrating the {learner.name} model failed"):
            if site.setup.settings.calibration:
                learner = self._custom(learner, lesson, rng)
            else:
                learner.calibrate(lesson, rng)
            base = export_base(learner, holdings.for_learner(holdings.training), data.rows, False, rng)
        learned = [held.example.exchange for held in new]
        fields = base.fields | {"base": digest(base.content)}
        return Update(fields, [base.content], learned, cloudpickle.dumps(learner), base.holds_rows, base.notes)

    def _step(self, held: Held) -> Step:
        site, example = self._site, held.example
        row = site.holdings.for_learner(site.labelled([held]))
        wrong = site.holdings.targets[site.setup.schema.positions[example.wrong_label]]
        raises = example.i_plus == site.name or row.y[0] == site.setup.reserved
        lowers = example.i_minus == site.name and wrong != site.setup.reserved
        return Step(row.rows, int(row.y[0]) if raises else None, int(wrong) if lowers else None)

    def _custom(self, learner: Learner, lesson: Lesson, rng: np.random.Generator) -> Learner:
        from hmr_party.learners.estimator import Estimator

        setup, y = self._site.setup, lesson.data.y
        if len(np.unique(y)) < 2:
            return learner
        given = Calibration(learner.view(lesson.data.rows), y, np.arange(len(y)) >= lesson.own, setup.reserved, rng)
        fitted = load_object(setup.settings.calibration or "")(given)
        adopted = Estimator(replace(setup, settings=setup.settings.but(options={})), fitted)
        adopted.view, adopted.targets = learner.view, np.asarray(getattr(fitted, "classes_", np.unique(y)))
        return adopted
