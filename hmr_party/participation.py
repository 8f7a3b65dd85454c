"""One party in one run, from the agreed schema on: the tasks, and what each commits."""

import pickle
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import cloudpickle

from hmr_common import files, logs
from hmr_common.errors import HmrError, InputError, Refused
from hmr_common.model.bundle import MODEL_FILE, Bundle
from hmr_common.model.parts import Manifest, Published
from hmr_common.model.scoring import BadBase
from hmr_common.protocol import (
    FREE_REPAIRS,
    Confirmation,
    Example,
    PeerLink,
    Report,
    SchedulerLink,
    Tally,
    Task,
    Version,
)
from hmr_common.records import digest
from hmr_common.rows import Rows
from hmr_party.disclosure_log import DisclosureLog
from hmr_party.gallery import Gallery
from hmr_party.learners.base import Learner
from hmr_party.learners.catalogue import make_learner
from hmr_party.outbox import Outbox
from hmr_party.paper import Paper
from hmr_party.publishing import export_base
from hmr_party.store import CHECKPOINTS_FOLDER, RunStore
from hmr_party.strategy import Choice, Site, Strategy, Update
from hmr_party.tally import HeldBackRows
from hmr_party.tuned import Tuned
from hmr_party.user_code import blaming


class Participation:
    def __init__(
        self,
        site: Site,
        model: Any,
        folder: Path,
        store: RunStore,
        scheduler: SchedulerLink,
        peer: Callable[[str], PeerLink],
        note: Callable[[str], None],
    ) -> None:
        self.site, self._model, self._folder, self._store, self._scheduler = (site, model, folder, store, scheduler)
        self._note = note
        self._log = DisclosureLog(store.database)
        self._outbox = Outbox(site, folder, store, self._log, scheduler, peer)
        self.gallery = Gallery(site.name, site.setup.schema, site.shelf, site.runtime, peer)
        self.gallery.restore(store.get("gallery", {}))
        self._held_back = HeldBackRows(site)
        self._learner: Learner | None = None
        tuned = site.run.strategy == "tuned"
        self._strategy: Strategy = Tuned(site, self.gallery.fetch) if tuned else Paper(site, self._current_learner)
        self.own = self._load_own(store.get("manifest")) if store.get("manifest") else None

    def _load_own(self, part: str) -> Published:
        return Published.load(Manifest.from_bytes(self.site.shelf[part], part), self.site.shelf)

    @property
    def version(self) -> Version | None:
        if self.own is None:
            return None
        manifest = self.own.manifest
        return Version(party=manifest.party, number=manifest.version, manifest=manifest.digest)

    def perform(self, task: Task) -> Report:
        """Each task commits its effects at once, and may be done again after a crash."""
        if task.kind == "train":
            return self._train(task)
        if self.own is None:
            raise InputError(f"{self._folder} holds no model for this run; restore it, or start a new run")
        try:
            models = self.gallery.update(task.versions, self.own)
            handlers = {
                "turn": self._turn,
                "measure": self._measure,
                "finish": self.finish,
                "summarise": self._summarise,
            }
            return handlers.get(task.kind, self._learn)(task, models)
        except BadBase as bad:
            if bad.base in (self.own.manifest.base, self.own.manifest.head):
                raise HmrError(f"this party's own model fails: {bad}") from bad
            self.gallery.refuse(bad.base, str(bad))
            if bad.base in self.own.bases:
                self._publish(Update({"head": ""}))
            return self.perform(task)

    def _fresh_learner(self) -> Learner:
        site = self.site
        with blaming("training the model failed"), warnings.catch_warnings(action="ignore"):
            learner = make_learner(self._model, site.setup)
            learner.train(site.holdings.for_learner(site.holdings.training), site.rng("train"))
        return learner

    def _current_learner(self) -> Learner:
        if self._learner is None:
            path = self._folder / CHECKPOINTS_FOLDER / self._store.get("checkpoint", "none")
            # The party's own file. It is gone after an erasure, and training starts over.
            self._learner = pickle.loads(path.read_bytes()) if path.exists() else self._fresh_learner()
            self._learner.setup = self.site.setup
        return self._learner

    def _train(self, task: Task) -> Report:
        if self.own is None:
            site, tuned = self.site, self.site.run.strategy == "tuned"
            learner, own = self._fresh_learner(), site.holdings.for_learner(site.holdings.training)
            with blaming("scoring with the model failed"), warnings.catch_warnings(action="ignore"):
                base = export_base(learner, own, own.rows, tuned, site.rng("export"))
            if learner.pretrained and len(self._held_back):
                self._note("the model came trained, perhaps on the rows now held back, which would flatter it")
            checkpoint = b"" if tuned else cloudpickle.dumps(learner)
            fields = base.fields | {"base": digest(base.content)}
            self._publish(Update(fields, [base.content], (), checkpoint, base.holds_rows, base.notes))
        return Report(task=task.number)

    def _publish(self, update: Update | None, **kept: Any) -> None:
        """Commit the new version together with the examples that it has learned."""
        if update is None:
            return
        site, store, gate = self.site, self._store, self._outbox.gate
        if update.holds_rows and not gate.permits_all_rows():
            raise InputError("the model holds its training rows, and the policy does not let all of them leave")
        first = {
            "party": site.name,
            "version": 0,
            "schema_digest": site.setup.schema.digest,
            "classes": site.setup.classes,
        }
        before = self.own.manifest.model_dump() | {"version": self.own.manifest.version + 1} if self.own else first
        manifest = Manifest(**before | update.fields)
        checkpoints = files.private_folder(self._folder / CHECKPOINTS_FOLDER)
        if update.checkpoint:
            kept["checkpoint"] = digest(update.checkpoint)
            files.write(checkpoints / kept["checkpoint"], update.checkpoint, private=True)
        for content in (*update.parts, manifest.to_bytes()):
            site.shelf.add(content)
        with store.database.transaction():
            if update.holds_rows and not self._log.entries("rows in model", store.run):
                rows = list(map(gate.identity, range(len(site.holdings.training))))
                self._log.add("rows in model", store.run, rows=rows)
                gate.disclosed.update(rows)
            parts = {"manifest": manifest.digest, "base": manifest.base, "head": manifest.head}
            self._log.add("published", store.run, version=manifest.version, **parts, learned=list(update.learned))
            for kind, fields in update.entries:
                self._log.add(kind, store.run, **fields)
            store.mark_learned(list(update.learned))
            for key, value in (kept | {"manifest": manifest.digest}).items():
                store.put(key, value)
        self.own = self._load_own(manifest.digest)
        if update.checkpoint:
            self._learner = None
            for path in checkpoints.iterdir():
                if path.name != kept["checkpoint"]:
                    path.unlink()
        for note in update.notes:
            self._note(note)
        logs.event("published", version=manifest.version)

    def _turn(self, task: Task, models: Sequence[Published]) -> Report:
        repairs = self._store.get("repairs", [])
        if task.number in repairs:
            return Report(task=task.number, outcome="repaired")
        choice = self._outbox.select(task, self._strategy, models, self.gallery.members, len(repairs) < FREE_REPAIRS)
        if not isinstance(choice, Choice):
            return Report(task=task.number, outcome=choice)
        if choice.receivers:
            outcome, learners = self._outbox.send(task, choice)
            return Report(task=task.number, outcome=outcome, learners=tuple(learners))
        with warnings.catch_warnings(action="ignore"):
            update = self._strategy.learn(task, models, self._store.examples())
        entry = "repaired", {"turn": task.number, **self._outbox.describe(choice)}
        self._publish(update and update.logging(entry), repairs=[*repairs, task.number])
        return Report(task=task.number, outcome="repaired")

    def _learn(self, task: Task, models: Sequence[Published]) -> Report:
        if self._store.get("learned in") != task.number:
            with warnings.catch_warnings(action="ignore"):
                update = self._strategy.learn(task, models, self._store.examples())
            self._publish(update, **{"learned in": task.number})
        return Report(task=task.number)

    def _summarise(self, task: Task, models: Sequence[Published]) -> Report:
        assert self.own
        if not self.own.manifest.summary and isinstance(self._strategy, Tuned):
            spent = sum(entry["epsilon"] for entry in self._log.entries("summary") if entry["epsilon"])
            self._publish(self._strategy.summarise(models, self._outbox.gate.may_leave, spent))
        return Report(task=task.number)

    def _measure(self, task: Task, models: Sequence[Published]) -> Report:
        assert self.own
        store, held, counts = self._store, self._held_back, None
        marked = {version.manifest for version in task.versions if version.party == self.site.name}
        with store.database.transaction():
            store.put("gallery", {model.manifest.party: model.manifest.digest for model in models})
            store.put("marked", marked_so_far := sorted({*store.get("marked", []), *marked}))
        if len(held):
            if (first := store.get("first")) is None:
                alone, combined = held.predict([self.own]), held.predict(models)
                first = {"right": held.right(alone), "own": held.balanced(alone), "initial": held.balanced(combined)}
                store.put("first", first)
            counts = held.counts(held.predict(models), first["right"])
        # Own versions on the curve stay, to be scored on a test file later. All else that is old goes.
        kept = [
            *models,
            *self.gallery.earlier.values(),
            *(self._load_own(part) for part in marked_so_far if part in self.site.shelf),
        ]
        parts = {p for m in kept for p in (m.manifest.digest, m.manifest.head, m.manifest.summary, *m.bases)}
        self.site.shelf.keep_only(parts)
        return Report(task=task.number, held_back=counts)

    def finish(self, task: Task, models: Sequence[Published]) -> Report:
        assert self.own
        report, store, held = self._measure(task, models), self._store, self._held_back
        Bundle(self.site.setup.schema, models, self.site.shelf).save(self._folder / MODEL_FILE)
        summaries = self._log.entries("summary")
        private = [entry for entry in summaries if entry["epsilon"]]
        tally = Tally(
            learner=self.own.manifest.learner,
            rows_sent=len(self._log.rows_disclosed(store.run)),
            rows_received=len(self._log.entries("received", store.run)),
            rows_in_model=sum(len(entry["rows"]) for entry in self._log.entries("rows in model", store.run)),
            summary_classes=sum(entry["classes"] for entry in summaries if entry["run"] == store.run),
            epsilon=sum(entry["epsilon"] for entry in private) if private else None,
            delta=sum(entry["delta"] for entry in private) if private else None,
            stale=tuple(sorted(self.gallery.stale)),
        )
        if len(held):
            predicted, first = held.predict(models), store.get("first")
            confusion = held.confusion(predicted) if self.site.setup.settings.policy.class_counts else ()
            balanced = {"balanced_own": first["own"], "balanced_initial": first["initial"]}
            tally = tally.but(**balanced, balanced_final=held.balanced(predicted), confusion=confusion)
        store.put("tally", tally.model_dump())
        store.put("finished in", task.number)
        return report

    def receive(self, sender: str, example: Example) -> None:
        """Store an example that has a matching grant. A repeat is acknowledged, and changes nothing."""
        schema, store, commitment = self.site.setup.schema, self._store, example.commitment()
        if len(Rows.from_cells(example.cells, schema)) != 1:
            raise Refused("an example is one row")
        if not {example.label, example.wrong_label} <= set(schema.classes):
            raise Refused("the example's labels are not among the agreed classes")
        self._scheduler.confirm(Confirmation(exchange=example.exchange, sender=sender, commitment=commitment))
        with store.database.transaction():
            if (known := store.commitment_of(example.exchange)) is None:
                store.add_example(sender, example)
                self._log.add("received", store.run, exchange=example.exchange, sender=sender, commitment=commitment)
                logs.event("received", exchange=example.exchange, sender=sender)
            elif known != commitment:
                raise Refused("this exchange id has been used")
