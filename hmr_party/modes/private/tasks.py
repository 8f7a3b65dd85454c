"""What a party does in each task of a private run: agree, train, measure and finish.

Noise is drawn twice in a run, for the release and for the held-back counts. Each result is committed together with
its entry in the log, and the scheduler holds the log's head before the result can leave. So a restart sends what was
stored, and a restored party is stopped until it has counted what it forgot as spent.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from hmr_common import limits
from hmr_common.agreement.schemas import agree_privately
from hmr_common.errors import InputError, Refused, Unreachable, listing
from hmr_common.graphs.runtime import LocalRuntime
from hmr_common.model.bundle import MODEL_FILE
from hmr_common.model.scoring import Scorer
from hmr_common.model.site import SITE_FILE
from hmr_common.names import label_key
from hmr_common.protocol.disclosures import kinds_in
from hmr_common.protocol.messages import HeldBack, PeerLink, Report, Tally, Task, Version
from hmr_common.records import digest
from hmr_common.rows import Array, Rows, key_of
from hmr_common.schema import Profile, Schema
from hmr_common.settings import RunSettings, changes
from hmr_common.storage import files
from hmr_party.joining.contact import Contact
from hmr_party.modes.private import measuring, model
from hmr_party.modes.private.coordinates import Coordinates
from hmr_party.modes.private.statistics import NoisedStatistics
from hmr_party.policy.noise import Accountant
from hmr_party.preparation import Preparation
from hmr_party.rows import holdout
from hmr_party.state.disclosure_log import DisclosureLog, privacy_spent
from hmr_party.state.part_store import PARTS_FOLDER, PartStore
from hmr_party.state.shared import Contribution
from hmr_party.state.stores import Fixed, RunStore


@dataclass(frozen=True)
class _Split:
    """The rows that the policy lets count."""

    rows: Rows
    labels: Array
    held: Array


class PrivateTasks:
    """`run` holds the settings that the party joined with. A later board cannot change them."""

    def __init__(
        self,
        prepared: Preparation,
        run: RunSettings,
        folder: Path,
        store: RunStore,
        log: DisclosureLog,
        scheduler: Contact,
        peer: Callable[[str], PeerLink],
    ) -> None:
        self._prepared, self._run, self._folder = prepared, run, folder
        self._store, self._log, self._scheduler, self._peer = store, log, scheduler, peer
        self._name, self._policy = prepared.settings.name, prepared.settings.policy
        self._parts = PartStore(folder / PARTS_FOLDER)
        self._is_lodged = False
        self._entered: tuple[Schema, _Split] | None = None
        self._check_allowance()
        if store.schema:
            self._enter(Schema.from_bytes(store.schema.encode(), folder))

    def _budget(self) -> Budget:
        return Accountant(*self._policy.budget_in(self._run))

    def _check_allowance(self) -> None:
        most, spent, epsilon = self._policy.max_epsilon, self._log.epsilon_spent(), self._budget().epsilon
        if not self._store.release and most is not None and spent + epsilon > most + 1e-9:
            raise InputError(
                f"a run at epsilon {epsilon:g} would pass `max_epsilon`, {most:g}; {spent:g} is spent. "
                "Give this party a smaller `epsilon`, or raise its `max_epsilon`"
            )

    def _split(self, schema: Schema) -> tuple[_Split, str]:
        """With a digest of the rows, which stays here."""
        data = self._prepared.declared
        rows, keys = data.rows(schema, self._folder)
        self._prepared.pass_on_notes()
        keys = keys + np.array([key_of(label.encode()) for label in data.labels], np.uint64)
        query = "SELECT source, label FROM reviews WHERE decision = 'declined'"
        declined = {(source, label_key(label)) for source, label in self._store.database.query(query)}
        usable = data.labels != ""
        if declined:
            places = zip(map(str, data.sources), map(label_key, data.labels), strict=True)
            usable &= np.array([place not in declined for place in places], bool)
        # Identical rows are numbered, so that they fall on both sides. One more copy adds a number, and moves no row.
        # A copy that has a group goes with its group, and takes no number from those that have none.
        groups = None if data.groups is None else data.groups[usable]
        copies_before = holdout.rank_within(holdout.together(keys[usable], groups))
        together = holdout.together(keys[usable] + copies_before.astype(np.uint64), groups)
        held = holdout.lots(together, self._run.seed) < self._run.holdout
        return _Split(rows[usable], data.labels[usable], held), digest(np.sort(keys[usable]).tobytes())

    def _enter(self, schema: Schema) -> None:
        """Once there is a release, any change of data or settings is refused."""
        store, before = self._store, self._store.fixed if self._store.release else None
        settings = self._prepared.fixed_settings() | self._run.model_dump(include={"epsilon", "seed", "holdout"})
        changed = changes(before.settings, settings) if before else []
        if before and store.schema == schema.without_notation().to_bytes().decode():
            schema = schema.without_notation()  # an earlier release began the run
        if before and store.schema != schema.to_bytes().decode():
            changed.append("the parties' columns have changed")
        if not changed:
            Coordinates(schema)  # refuses a schema that is too wide, before any party has spent anything
            split, content = self._split(schema)
            if before and before.data != content and any(column.notation is None for column in schema.columns):
                split, content = self._without_held_rows(split), before.data
            elif before and before.data != content:
                changed.append(f"the content of {self._prepared.settings.data} has changed")
        if changed:
            raise InputError(
                f"cannot resume the run: {'; '.join(changed)}. Undo that, or start a new run with --new-run"
            )
        with store.database.transaction():
            store.fixed = Fixed(settings=settings, profile={}, data=content)
            store.schema = schema.to_bytes().decode()
        self._entered = schema, split

    def _without_held_rows(self, split: _Split) -> _Split:
        """The release is out, and the earlier HMR that made it read some rows otherwise. It may rest on any of them."""
        if self._run.holdout and self._store.noised_counts is None:
            self._prepared.note("an earlier release began this run and read some rows otherwise, so none is held back")
        return replace(split, held=np.zeros_like(split.held))

    def agree(self, task: Task, profiles: Sequence[Profile]) -> Report:
        self._enter(schema := agree_privately(profiles))
        if not self._store.release:
            self._store.lost = False  # the run has not begun, so there was nothing of it to lose
        return Report(task=task.number, schema_digest=schema.digest)

    def perform(self, task: Task) -> Report:
        if task.kind not in ("train", "measure", "finish"):
            raise Refused(f"a private run has no task {task.kind!r}")
        if self._entered is None or self._store.lost or (task.kind != "train" and not self._store.release):
            raise InputError(
                f"{self._folder} holds too little of this run; give the folder used before, run `hmr recover` on "
                "this one, or start a new run"
            )
        if task.kind == "train":
            self._release(*self._entered)
            return Report(task=task.number, version=Version(party=self._name, number=1, manifest=self._store.release))
        self._fetch(task.versions)
        fitted = model.fit(self._entered[0], list(self._releases().values()))
        counts = self._measure(fitted, self._entered[1])
        if task.kind == "finish":
            self._finish(fitted, task.number)
        return Report(task=task.number, held_back=counts)

    def _release(self, schema: Schema, split: _Split) -> None:
        if not self._store.release:
            self._check_allowance()
            view, accountant, labels = Coordinates(schema), self._budget(), split.labels[~split.held]
            declared = self._prepared.declared.profile.classes
            release = measuring.release(
                view(split.rows[~split.held]), labels, view, declared, accountant, schema.digest
            )
            part = self._parts.add(release.to_bytes())
            terms = {"epsilon": accountant.epsilon, "delta": accountant.delta, "steps": accountant.steps}
            with self._store.database.transaction():
                self._log.add("release", self._store.run_id, digest=part, classes=len(release.classes), **terms)
                self._store.release = part
            self._note_left_out(set(split.labels) - {each.label for each in release.classes}, declared, accountant)
        self._lodge()

    def _note_left_out(self, labels: set[str], declared: Sequence[str], accountant: Accountant) -> None:
        if undeclared := labels - set(declared) if declared else set():
            self._prepared.note(f"left out the rows labelled {listing(sorted(undeclared))}, which `classes` lacks")
        if small := labels - undeclared:
            remedy = "" if declared else ", labels declared with --classes need fewer, and --relabel joins spellings"
            self._prepared.note(
                f"left out the rows labelled {listing(sorted(small))}. At epsilon {accountant.epsilon:g} a label needs "
                f"about {measuring.threshold(accountant, bool(declared)):,.0f} training rows{remedy}"
            )

    def _lodge(self) -> None:
        self._scheduler.lodge()
        self._is_lodged = True

    def note_contact(self) -> None:
        """The scheduler has just taken the log's head. After a restart, that lets a stored release be served again."""
        self._is_lodged = bool(self._store.release)

    def part(self, wanted: str) -> bytes:
        """Peers get this run's release, and no part of any other run."""
        if not self._is_lodged:
            raise Unreachable("this party has no release yet")
        if wanted != self._store.release:
            raise Refused("there is no such part here")
        return self._parts[wanted]

    def _read(self, party: str, content: bytes) -> NoisedStatistics:
        assert self._entered
        schema, source = self._entered[0], f"the release of party {party!r}"
        return NoisedStatistics.from_bytes(content, source).check(schema.digest, Coordinates(schema).width, source)

    def _fetch(self, versions: Sequence[Version]) -> None:
        named = {version.party: version.manifest for version in versions}
        if named.get(self._name) != self._store.release or self._store.releases not in ({}, named):
            raise Refused("the scheduler names other releases than this party has for the run; start a new run")
        for party, part in named.items():
            if part not in self._parts:
                content = self._peer(party).get_part(part, limits.PART_BYTES)
                if digest(content) != part:
                    raise Refused(f"party {party!r} sent another release than it told the scheduler of")
                self._parts.add(content)
        self._store.releases = named

    def _releases(self) -> dict[str, NoisedStatistics]:
        return {party: self._read(party, self._parts[part]) for party, part in sorted(self._store.releases.items())}

    def _measure(self, fitted: model.Discriminant, split: _Split) -> HeldBack | None:
        store = self._store
        if self._run.holdout and store.noised_counts is None:
            right = np.zeros(0, bool)
            if split.held.any():
                bundle, truth = fitted.bundle(), list(map(fitted.schema.class_index, split.labels[split.held]))
                scorer = Scorer(split.rows[split.held], bundle.schema, bundle.parts, LocalRuntime())
                right = scorer.combined(bundle.models).labels == truth
            # Never more than was logged with the release, even if the policy has changed since.
            own, now = self._releases()[self._name], self._budget()
            counts = measuring.held_back_counts(
                right, Accountant(min(own.epsilon, now.epsilon), min(own.delta, now.delta))
            )
            with store.database.transaction():
                self._log.share(store.run_id, kinds_in(counts))
                store.noised_counts = counts
        store.opened = True
        self._lodge()
        return store.noised_counts

    def _finish(self, fitted: model.Discriminant, task: int) -> None:
        store = self._store
        replace(fitted.bundle(), version=store.earlier_models + 1).save(self._folder / MODEL_FILE)
        site = fitted.bundle(sorted(store.releases).index(self._name))
        files.write(self._folder / SITE_FILE, site.to_bytes(), owner_only=True)
        self._parts.keep_only(set(store.releases.values()))
        epsilon, delta = privacy_spent(self._log.entries())
        tally = Tally(learner=model.LEARNER, rows_sent=0, rows_received=0, epsilon=epsilon, delta=delta)
        self._log.share(store.run_id, kinds_in(tally))
        store.tally, store.finished_in = self._log.with_totals(tally, store.run_id), task

    def released(self) -> dict[str, Contribution]:
        """What the report says of each party."""
        return {
            party: Contribution(
                rows=round(release.rows),
                classes=tuple(each.label for each in release.classes),
                epsilon=release.epsilon,
                delta=release.delta,
            )
            for party, release in self._releases().items()
        }
