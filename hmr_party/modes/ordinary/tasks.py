"""What a party does in each task of a run, once the schema is agreed."""

import contextlib
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace

from hmr_common.errors import HmrError, InputError, Refused
from hmr_common.model.bundle import MODEL_FILE, Bundle, keep_earlier_version
from hmr_common.model.parts import Published
from hmr_common.model.scoring import BadBase
from hmr_common.protocol.disclosures import kinds_in
from hmr_common.protocol.messages import FREE_REPAIRS, Example, PeerLink, Report, Task
from hmr_common.rows import Array, Rows
from hmr_party.joining.contact import Contact
from hmr_party.models.peer_models import PeerModels
from hmr_party.modes.ordinary import inbox, site_model
from hmr_party.modes.ordinary.context import Context
from hmr_party.modes.ordinary.evaluation import HeldBackRows, final_tally
from hmr_party.modes.ordinary.outbox import Outbox
from hmr_party.modes.ordinary.own_model import OwnModel
from hmr_party.state.erasure import erase_in_update
from hmr_party.state.stores import Choice
from hmr_party.strategies.base import NewVersion, strategy_named
from hmr_party.strategies.sample import Sample

_OWN_TRIES = 3  # at a task in which the party's own model fails
_MOST_REFITS = 8  # a model that comes and goes must not keep the party publishing for ever


class Tasks:
    """Each task commits its effects at once, and may be done again after a crash without doing anything twice."""

    def __init__(self, context: Context, scheduler: Contact, peer: Callable[[str], PeerLink]) -> None:
        self.context, self._store, self._scheduler = context, context.store, scheduler
        self.own_model = OwnModel(context)
        self.peer_models = PeerModels(context.name, context.setup.schema, context.parts, context.runtime, peer)
        self.peer_models.restore(context.store.models)
        self._outbox = Outbox(context, scheduler, peer)
        self._held_back = HeldBackRows(context)
        self._sample = Sample(context)
        self._refits = 0
        self._strategy = strategy_named(context.run.strategy)(context, self._sample, self.peer_models)

    @property
    def own(self) -> Published | None:
        return self.own_model.latest

    def perform(self, task: Task) -> Report:
        if task.kind == "train":
            return self._train(task)
        if self.own is None:
            raise InputError(f"{self.context.folder} holds no model for this run; restore it, or start a new run")
        self.peer_models.begin(task)
        own_failures = 0
        while True:
            try:
                return self._attempt(task)
            except BadBase as bad:
                if not self._go_on_without(bad) and (own_failures := own_failures + 1) == _OWN_TRIES:
                    raise HmrError(f"this party's own model fails: {bad}. The same command resumes") from bad

    def _attempt(self, task: Task) -> Report:
        assert self.own
        self._refit(self.peer_models.update(task.versions, self.own))
        models = self.peer_models.update(task.versions, self._own_in(task))
        handlers = {"turn": self._turn, "measure": self._measure, "finish": self._finish}
        return handlers.get(task.kind, self._learn)(task, models)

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
            self._store.fitted_without = (self.context.name,)

        self.own_model.publish(NewVersion({"head": "", "gate": "", "proposal": ""}), note_loss)
        return True

    def _note_missing(self) -> None:
        self._store.fitted_without = tuple(sorted(self.peer_models.stale))

    def _refit(self, models: Sequence[Published]) -> None:
        """Once something is back that the gate was fitted without."""
        back = set(self._store.fitted_without) - self.peer_models.stale
        if not back or (self._refits >= _MOST_REFITS and self.context.name not in back):
            return
        try:
            with warnings.catch_warnings(action="ignore"):
                update = self._strategy.refit(models, self._store.examples())
        except BadBase as bad:
            if not self.peer_models.is_refused(bad.base):
                raise
            return  # until that part's next chance
        if update:
            self.own_model.publish(update, self._note_missing)
            self._refits += 1
        else:
            self._note_missing()

    def _own_in(self, task: Task) -> Published:
        """All must end with the same model, so `finish` uses the version that the scheduler names, not a newer one."""
        assert self.own
        parts = self.context.parts
        for version in task.versions if task.kind == "finish" else ():
            if version.party == self.context.name and version.manifest != self.own.manifest.digest:
                with contextlib.suppress(Refused):
                    named = Published.at(version.manifest, parts)
                    if all(base in parts for base in named.bases) and not self.peer_models.rests_on_refused(named):
                        return named
        return self.own

    def own_scores(self, own: Published, rows: Rows) -> Array:
        """This party's scores in the combination. The highest of all the parties' is the combined model's."""
        others = self.peer_models.models if own.manifest.mixing else {}
        models = others | {self.context.name: own}
        scores, _ = self.context.scorer(rows).all_scores(list(models.values()))
        return scores[list(models).index(self.context.name)]

    def receive(self, sender: str, example: Example) -> None:
        inbox.receive(self.context, self._scheduler, sender, example)

    def _train(self, task: Task) -> Report:
        context, store = self.context, self._store
        erased = erase_in_update(store.database, context.folder, task.departed, task.withdrawn)
        if self.own is None:
            with warnings.catch_warnings(action="ignore"):
                kept = self._strategy.kept_version()
                update = kept or self._strategy.first_version()

            def note_origin() -> None:
                store.retrained, store.forgotten = not kept and store.earlier is not None, store.erased_lessons()

            self.own_model.publish(update, note_origin)
        return Report(task=task.number, erased=tuple(erased), retrained=store.retrained)

    def _next_version(self, task: Task, models: Sequence[Published]) -> NewVersion | None:
        with warnings.catch_warnings(action="ignore"):
            return self._strategy.learn(task, models, self._store.examples())

    def _turn(self, task: Task, models: Sequence[Published]) -> Report:
        repairs = self._store.repairs
        if task.number in repairs:
            return Report(task=task.number, outcome="repaired")
        kept_its_base = self._store.earlier is not None and not self._store.retrained  # it has had its repairs
        may_repair = len(repairs) < FREE_REPAIRS and not kept_its_base
        choice = self._outbox.select(task, self._strategy, models, self.peer_models.members, may_repair)
        if not isinstance(choice, Choice):
            return Report(task=task.number, outcome=choice)
        if choice.receivers:
            outcome, learners = self._outbox.send(task, choice)
            return Report(task=task.number, outcome=outcome, learners=tuple(learners))

        def count_repair() -> None:
            self._store.repairs = (*repairs, task.number)

        if update := self._next_version(task, models):
            entry = "repaired", {"turn": task.number, **self._outbox.describe(choice)}
            self.own_model.publish(update.logging(entry), count_repair)
        return Report(task=task.number, outcome="repaired")

    def _learn(self, task: Task, models: Sequence[Published]) -> Report:
        def mark_done() -> None:
            self._store.learned_in = task.number
            if task.kind == "adapt":
                self._note_missing()

        if self._store.learned_in != task.number and (update := self._next_version(task, models)):
            self.own_model.publish(update, mark_done)
        assert self.own
        return self._strategy.report(task, models, self.own)

    def _measure(self, task: Task, models: Sequence[Published]) -> Report:
        assert self.own
        store = self._store
        marked = {version.manifest for version in task.versions if version.party == self.context.name}
        with store.database.transaction():
            store.models = {model.manifest.party: model.manifest.digest for model in models}
            store.marked = tuple(sorted({*store.marked, *marked}))
        counts = self._held_back.measure(self.own, models)
        self._drop_old_parts(models)
        return Report(task=task.number, held_back=counts)

    def _drop_old_parts(self, models: Sequence[Published]) -> None:
        """Own versions on the curve stay, to be scored on a test file later."""
        assert self.own
        kept = [self.own, *models, *self.peer_models.earlier.values(), *self.context.on_curve()]
        self.context.parts.keep_only({part for model in kept for part in model.parts})

    def _finish(self, task: Task, models: Sequence[Published]) -> Report:
        assert self.own
        report, context = self._measure(task, models), self.context
        bundle = Bundle(context.setup.schema, models, context.parts, version=self._store.earlier_models + 1)
        bundle = bundle.compared_with(task.versions)
        if self._store.follows:
            keep_earlier_version(context.folder, bundle.version)
        bundle.save(context.folder / MODEL_FILE)
        site = site_model.adapt(context, self._sample, models, self.peer_models.members)
        site_model.save(context, replace(bundle, models=site))
        self._held_back.keep_scores(models, site)
        tally = final_tally(context, self.own, self._held_back, models, site)
        context.log.share(self._store.run_id, kinds_in(tally))
        tally = context.log.with_totals(tally, self._store.run_id)
        self._store.tally = tally.but(stale=tuple(sorted({*bundle.lacking, *bundle.stale})))
        self._store.finished_in = task.number
        return report
