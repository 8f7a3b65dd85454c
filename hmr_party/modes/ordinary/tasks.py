"""What a party does in each task of a run, once the schema is agreed."""

import contextlib
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from hmr_common.errors import HmrError, InputError, Refused
from hmr_common.model.bundle import Bundle
from hmr_common.model.parts import NO_PROPOSAL, Published
from hmr_common.model.scoring import BadBase
from hmr_common.model.site import OWN_FILE
from hmr_common.protocol.messages import FREE_REPAIRS, Outcome, Report, Task
from hmr_common.protocol.tasks import TASKS, Adds, TaskKind
from hmr_common.rows import Array, Rows
from hmr_party.models.peer_models import PeerModels
from hmr_party.modes.ordinary import site_model
from hmr_party.modes.ordinary.context import Context
from hmr_party.modes.ordinary.evaluation import HeldBackRows, final_tally
from hmr_party.modes.ordinary.joint_work import OrdinaryWork
from hmr_party.modes.ordinary.outbox import Outbox
from hmr_party.modes.ordinary.own_model import OwnModel
from hmr_party.modes.ordinary.totalling import with_any_share_given
from hmr_party.state.entries import Repaired
from hmr_party.state.stores import Choice
from hmr_party.strategies.base import NewVersion, strategy_named
from hmr_party.strategies.sample import Sample

_OWN_TRIES = 3  # at a task in which the party's own model fails
_MOST_REFITS = 8  # a model that comes and goes must not keep the party publishing for ever
T = TypeVar("T")


class Tasks:
    def __init__(self, context: Context) -> None:
        seat, briefing = context.seat, context.briefing
        self.context, self._store = context, seat.store
        self.own_model = OwnModel(context)
        self.peer_models = PeerModels(briefing.name, briefing.setup.schema, seat.parts, seat.runtime, seat.roster)
        self.peer_models.restore(seat.store.models)
        self._outbox = Outbox(context)
        self._held_back = HeldBackRows(context)
        self._sample = Sample(briefing)
        self._refits = 0
        self._strategy = strategy_named(seat.run.strategy)(briefing, self._sample, self.peer_models)
        self._handlers: dict[TaskKind, Callable[[Task, Sequence[Published]], Report]] = {
            **dict.fromkeys(self._strategy.steps(), self._take_step),
            TaskKind.TURN: self._turn,
            TaskKind.MEASURE: self._measure,
            TaskKind.FINISH: self._finish,
        }

    @property
    def own(self) -> Published | None:
        return self.own_model.latest

    def perform(self, task: Task) -> Report:
        if task.kind is TaskKind.TRAIN:
            return self._train(task)
        if task.kind not in self._handlers:
            raise HmrError(f"the strategy has no step for its task {task.kind.value!r}")
        return self._with_models(task, self._handlers[task.kind])

    def joint_work(self, task: Task) -> OrdinaryWork:
        plan = self._with_models(task, lambda task, models: self._strategy.joint_plan(models))
        return OrdinaryWork(self._store, self.own_model, plan)

    def _with_models(self, task: Task, handler: Callable[[Task, Sequence[Published]], T]) -> T:
        if self.own is None:
            raise InputError(f"{self.context.seat.folder} holds no model for this run; restore it, or start a new run")
        self.peer_models.begin(task)
        own_failures = 0
        while True:
            try:
                return handler(task, self._models_for(task))
            except BadBase as bad:
                if not self._go_on_without(bad) and (own_failures := own_failures + 1) == _OWN_TRIES:
                    raise HmrError(f"this party's own model fails: {bad}. The same command resumes") from bad

    def _models_for(self, task: Task) -> Sequence[Published]:
        assert self.own
        models = self.peer_models.update(task.versions, self.own)
        # A party that catches up after the end has task 0. Nobody would get a new gate, so only a lost one is replaced.
        if task.number or self.context.briefing.name in self._store.fitted_without:
            self._refit(models)
        return self.peer_models.update(task.versions, self._own_in(task))

    def _go_on_without(self, bad: BadBase) -> bool:
        """Set a part that failed aside. Returns False if there is no doing without it."""
        assert self.own
        manifest, gate = self.own.manifest, self.own.gate
        if bad.base in (manifest.base, manifest.head, manifest.gate, gate and gate.trees):
            return False
        is_news = not self.peer_models.is_refused(bad.base)
        if is_news:
            self.peer_models.refuse(bad.base, str(bad))
        if bad.base not in self.own.bases:
            return is_news

        def note_loss() -> None:
            self._store.fitted_without = (self.context.briefing.name,)

        lost = ["head", "gate", *(["joint"] if self.own.joint and bad.base in self.own.joint.bases else [])]
        self.own_model.publish(NewVersion(NO_PROPOSAL | dict.fromkeys(lost, "")), note_loss)
        return True

    def _note_missing(self) -> None:
        self._store.fitted_without = tuple(sorted(self.peer_models.stale))

    def _refit(self, models: Sequence[Published]) -> None:
        """Once something is back that the gate was fitted without."""
        back = set(self._store.fitted_without) - self.peer_models.stale
        if not back or (self._refits >= _MOST_REFITS and self.context.briefing.name not in back):
            return
        try:
            with warnings.catch_warnings(action="ignore"):
                refitted = self._strategy.refit(models)
        except BadBase as bad:
            if not self.peer_models.is_refused(bad.base):
                raise
            return  # until that part's next chance
        if refitted:
            self.own_model.publish(refitted, self._note_missing)
            self._refits += 1
        else:
            self._note_missing()

    def _own_in(self, task: Task) -> Published:
        """All must end with the same model, so `finish` uses the version that the scheduler names, not a newer one."""
        assert self.own
        parts = self.context.seat.parts
        for version in task.versions if task.kind is TaskKind.FINISH else ():
            if version.party == self.context.briefing.name and version.manifest != self.own.manifest.digest:
                with contextlib.suppress(Refused):
                    named = Published.at(version.manifest, parts)
                    if all(base in parts for base in named.bases) and not self.peer_models.rests_on_refused(named):
                        return named
        return self.own

    def own_scores(self, own: Published, rows: Rows) -> Array:
        """This party's scores in the combination. The highest of all the parties' is the combined model's."""
        others = self.peer_models.models if own.manifest.mixing else {}
        models = others | {self.context.briefing.name: own}
        scores, _ = self.context.briefing.scorer(rows).all_scores(list(models.values()))
        return scores[list(models).index(self.context.briefing.name)]

    def _train(self, task: Task) -> Report:
        store = self._store
        if self.own is None:
            with warnings.catch_warnings(action="ignore"):
                kept = self._strategy.kept_version()
                first = kept or self._strategy.first_version()

            def note_origin() -> None:
                store.retrained = not kept and store.earlier is not None
                store.forgotten = store.erased_lessons()

            self.own_model.publish(first, note_origin)
        return Report(task=task.number, retrained=store.retrained)

    def _turn(self, task: Task, models: Sequence[Published]) -> Report:
        repairs = self._store.repairs
        if task.number in repairs:
            return Report(task=task.number, outcome="repaired")
        kept_its_base = self._store.earlier is not None and not self._store.retrained  # it has had its repairs
        may_repair = len(repairs) < FREE_REPAIRS and not kept_its_base
        choice = self._outbox.select(task, self._strategy, models, may_repair)
        if not isinstance(choice, Choice):
            return Report(task=task.number, outcome=choice)
        if choice.receivers:
            outcome, learners = self._outbox.send(task, choice)
            return Report(task=task.number, outcome=outcome, learners=tuple(learners))

        def count_repair() -> None:
            self._store.repairs = (*repairs, task.number)

        with warnings.catch_warnings(action="ignore"):
            repaired = self._strategy.repair(task)
        if repaired:
            entry = Repaired(**self._outbox.in_the_papers_terms(task, choice))
            self.own_model.publish(repaired.logging(entry), count_repair)
        return Report(task=task.number, outcome="repaired")

    def _take_step(self, task: Task, models: Sequence[Published]) -> Report:
        """One of the strategy's own tasks."""
        step = self._strategy.steps()[task.kind]

        def mark_done() -> None:
            self._store.learned_in = task.number
            if step.rests_on_peers:
                self._note_missing()

        if self._store.learned_in != task.number:
            with warnings.catch_warnings(action="ignore"):
                new = step.version(task, models)
            if new:
                before = self.own
                self.own_model.publish(new, mark_done)
                if task.kind is TaskKind.LEARN:  # or the versions between two measurements would pile up
                    self._drop_old_parts([*models, *filter(None, [before])])
        assert self.own
        outcome: Outcome = "proposed" if self.own.manifest.proposal and TASKS[task.kind].adds is not Adds.SUMS else ""
        return Report(task=task.number, sums=step.sums(task, models), outcome=outcome)

    def _measure(self, task: Task, models: Sequence[Published]) -> Report:
        assert self.own
        store = self._store
        marked = {version.manifest for version in task.versions if version.party == self.context.briefing.name}
        with store.database.transaction():
            store.models = {model.manifest.party: model.manifest.digest for model in models}
            store.marked = tuple(sorted({*store.marked, *marked}))
        self._held_back.measure(task, self.own, models)
        self._drop_old_parts(models)
        return Report(task=task.number)

    def _drop_old_parts(self, models: Sequence[Published]) -> None:
        """Own versions on the curve stay, to be scored on a test file later."""
        assert self.own
        kept = [self.own, *models, *self.peer_models.earlier.values(), *self.context.on_curve()]
        self.context.seat.parts.keep_only({part for model in kept for part in model.parts})

    def _finish(self, task: Task, models: Sequence[Published]) -> Report:
        assert self.own
        report, context = self._measure(task, models), self.context
        bundle = Bundle(context.briefing.setup.schema, models, context.seat.parts).compared_with(task.versions)
        site = site_model.adapt(context, self._strategy, self._sample, models, context.seat.roster.members)
        context.seat.deliver(bundle, replace(bundle, models=site))
        if first := context.first_model():
            context.seat.deliver_one(OWN_FILE, Bundle(bundle.schema, [first], bundle.parts))
        came_trained = bool(len(self._held_back)) and self._sample.came_trained
        tally = final_tally(context, self.own).but(**self._held_back.conclude(task, models, site, came_trained))
        tally = with_any_share_given(tally, self._store.tally)
        context.seat.keep_tally(tally.but(stale=tuple(sorted({*bundle.lacking, *bundle.stale}))), task)
        return report
