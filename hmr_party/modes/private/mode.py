"""What a party does in each task of a private run: agree, train, perhaps joint, measure and finish.

Noise is drawn for the statistics, for any joint rounds and for the held-back counts. Each result is committed together
with its entry in the log, and the scheduler holds the log's head before the result can leave. So a restart sends what
was stored, and a restored party is stopped until it has counted what it forgot as spent.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from hmr_common import limits
from hmr_common.agreement.schemas import agree_privately
from hmr_common.data.dataset import among
from hmr_common.data.embedding import forget_other_rows
from hmr_common.errors import HmrError, InputError, Refused, Unreachable, listing
from hmr_common.model.arrays import unpack
from hmr_common.protocol.disclosures.carried import kinds_in
from hmr_common.protocol.joint_ends import WITHOUT_A_MODEL
from hmr_common.protocol.messages import Cells, Example, HeldBack, Prediction, Report, Tally, Task, Version
from hmr_common.protocol.tasks import TaskKind
from hmr_common.records import digest
from hmr_common.rows import Array, Rows, key_of
from hmr_common.schema import Profile, Schema
from hmr_common.settings import changes
from hmr_party.joint.rounds import Work
from hmr_party.modes.base import Mode, Prepared, Seat
from hmr_party.modes.private import measuring, model
from hmr_party.modes.private.at_home import compare_with_own_model
from hmr_party.modes.private.coordinates import Coordinates
from hmr_party.modes.private.gradients import Descent
from hmr_party.modes.private.held_back import held_back_counts
from hmr_party.modes.private.joint_work import PrivateWork
from hmr_party.modes.private.statistics import NoisedStatistics
from hmr_party.policy.noise import Accountant, check_allowance
from hmr_party.rows import holdout
from hmr_party.rows.declared import Declared
from hmr_party.rows.groups import Grouping
from hmr_party.state.entries import Noised, privacy_spent
from hmr_party.state.shared import Contribution, Shared
from hmr_party.state.stores import Fixed


@dataclass(frozen=True)
class _Split:
    """The rows that the policy lets count."""

    rows: Rows
    labels: Array
    held: Array
    cases: Array  # a key for each row, which its group shares


class PrivateMode(Mode):
    def __init__(self, seat: Seat, prepared: Prepared, declared: Declared) -> None:
        super().__init__(seat)
        self._prepared, self._declared = prepared, declared
        self._run, self._store, self._log, self._parts = seat.run, seat.store, seat.log, seat.parts
        self._name, self._policy = prepared.settings.name, prepared.settings.policy
        self._is_lodged = False
        self._has_compared = False
        self._entered: tuple[Schema, _Split] | None = None
        self._check_allowance()
        if seat.store.schema:
            self._enter(Schema.from_bytes(seat.store.schema.encode(), seat.folder))

    def _accountant(self) -> Accountant:
        return Accountant(*self._run.privacy_for(self._policy))

    def _as_logged(self) -> tuple[float, float]:
        """Never more epsilon and delta than were logged with the statistics, even if the policy has changed since."""
        own, now = self._everyones()[self._name], self._accountant()
        return min(own.epsilon, now.epsilon), min(own.delta, now.delta)

    def _check_allowance(self) -> None:
        if not self._store.statistics:
            check_allowance(self._policy, self._log.epsilon_spent(), self._accountant().epsilon, "a run")

    def _split(self, schema: Schema, knows_placeholders: bool) -> tuple[_Split, str]:
        """With a digest of the rows, which stays here."""
        data = self._declared
        rows, keys = data.rows(schema, self.seat.folder)
        self._prepared.pass_on_notes()
        keys = keys + np.array([key_of(label.encode()) for label in data.labels], np.uint64)
        usable = data.labels != ""
        if declines := self._prepared.declines:
            usable &= ~among(data.sources, declines.sources())
        # Identical rows are numbered, so that they fall on both sides. One more copy adds a number, and moves no row.
        # A copy that has a group goes with its group, and takes no number from those that have none.
        groups = None if data.groups is None else data.groups[usable]
        if knows_placeholders and (name := self._prepared.settings.group):
            groups = Grouping(name, rows_alone=True, notes=[]).without_placeholders(groups)
        copies_before = holdout.rank_within(holdout.together(keys[usable], groups))
        together = holdout.together(keys[usable] + copies_before.astype(np.uint64), groups)
        held = holdout.drawn(together, self._run)
        return _Split(rows[usable], data.labels[usable], held, together), digest(np.sort(keys[usable]).tobytes())

    def _enter(self, schema: Schema) -> None:
        """Once its statistics are out, any change of data or settings is refused."""
        store, before = self._store, self._store.fixed if self._store.statistics else None
        settings = self._prepared.fixed_settings() | self._run.model_dump(include={"epsilon", "seed", "holdout"})
        changed = changes(before.settings, settings) if before else []
        for earlier in (schema.as_before_format_4(), schema.as_before_format_3()):
            if before and store.schema == earlier.to_bytes().decode():
                schema = earlier  # an earlier release began the run
        if before and store.schema != schema.to_bytes().decode():
            changed.append("the parties' columns have changed")
        knows_placeholders = before.knows_placeholders if before else True
        if not changed:
            Coordinates(schema)  # refuses a schema that is too wide, before any party has spent anything
            split, content = self._split(schema, knows_placeholders)
            if before and before.data != content and any(column.notation is None for column in schema.columns):
                split, content = self._without_held_rows(split), before.data
            elif before and before.data != content:
                changed.append(f"the content of {self._prepared.settings.data} has changed")
        if changed:
            raise InputError(
                f"cannot resume the run: {'; '.join(changed)}. Undo that, or start a new run with --new-run"
            )
        with store.database.transaction():
            store.fixed = Fixed(settings=settings, profile={}, data=content, knows_placeholders=knows_placeholders)
            store.schema = schema.to_bytes().decode()
        forget_other_rows(self.seat.folder, schema, [split.rows])
        self._entered = schema, split

    def _without_held_rows(self, split: _Split) -> _Split:
        """An earlier release made the statistics, and read some rows otherwise. They may rest on any row."""
        if self._run.holdout and self._store.noised_counts is None:
            self._prepared.note("an earlier release began this run and read some rows otherwise, so none is held back")
        return replace(split, held=np.zeros_like(split.held))

    def _agree(self, task: Task, profiles: Sequence[Profile]) -> Report:
        self._enter(schema := agree_privately(profiles))
        if not self._store.statistics:
            self._store.lost = False  # the run has not begun, so there was nothing of it to lose
        return Report(task=task.number, schema_digest=schema.digest)

    def _has_entered(self) -> bool:
        return self._entered is not None and not self._store.lost

    def _do(self, task: Task) -> Report:
        assert self._entered
        schema, split = self._entered
        if task.kind is TaskKind.TRAIN:
            self._publish(schema, split)
            version = Version(party=self._name, number=1, manifest=self._store.statistics)
            return Report(task=task.number, version=version)
        self._fetch(task.versions)
        fitted = self._joint_model() if self._run.joint else model.fit(schema, list(self._everyones().values()))
        counts = self._measure(fitted, split)
        if task.kind is TaskKind.FINISH:
            self._finish(fitted, task)
        return Report(task=task.number, held_back=counts)

    def _publish(self, schema: Schema, split: _Split) -> None:
        if not self._store.statistics:
            self._check_allowance()
            view, declared, is_joint = Coordinates(schema), self._declared.profile.classes, self._run.joint
            epsilon, delta = self._run.privacy_for(self._policy)
            accountant = measuring.for_training(epsilon, delta, is_joint)
            x, labels = view(split.rows[~split.held]), split.labels[~split.held]
            noised = measuring.noised_statistics(x, labels, view, declared, accountant, schema.digest, is_joint)
            entry = Noised(
                digest=self._parts.add(noised.but(delta=delta).to_bytes()),
                classes=len(noised.classes),
                epsilon=epsilon,
                delta=delta,
                steps=tuple(accountant.steps),
            )
            with self._store.database.transaction():
                self._log.add(entry, self._store.run_id)
                self._store.statistics = entry.digest
            if not is_joint:  # or another party may yet name the label
                self._note_left_out(set(split.labels) - {each.label for each in noised.classes}, declared, accountant)
        self._lodge()

    def _pooled(self) -> model.Pooled:
        assert self._entered
        published = list(self._everyones().values())
        accountants = (measuring.for_training(own.epsilon, own.delta, is_joint=True) for own in published)
        thresholds = [measuring.threshold(accountant, declared=False) for accountant in accountants]
        return model.Pooled.of(self._entered[0], published).with_missed(thresholds)

    def _joint_work(self, task: Task) -> Work:
        assert self._entered
        self._fetch(task.versions)
        (schema, split), pooled, declared = self._entered, self._pooled(), self._declared.profile.classes
        accountant = measuring.for_training(*self._as_logged(), is_joint=True)
        numbers = {label: pooled.schema.class_index(label) for label in set(split.labels)}
        left_out = {label for label, number in numbers.items() if number < 0 or (declared and label not in declared)}
        self._note_left_out(left_out, declared, accountant)
        used = ~split.held & ~np.isin(split.labels, list(left_out))
        y = np.array([numbers[label] for label in split.labels[used]], int)
        everyones = self._everyones()
        holders = (model.Pooled.of(schema, [*everyones.values()]).counts > 0).sum(axis=0)
        descent = Descent(pooled, Coordinates(schema)(split.rows[used]), y, classes_are_shared=holders.min() > 1)
        return PrivateWork(self.seat, self._policy, descent, everyones[self._name], [*everyones.values()], accountant)

    def _joint_model(self) -> model.Discriminant:
        store, pooled = self._store, self._pooled()
        if not store.joint_model:
            why = WITHOUT_A_MODEL.get(store.joint_end, f"{self.seat.folder} has lost it")
            raise InputError(
                f"this run's epsilon is spent, and there is no joint model: {why}. To spend it again, give the "
                f"same command with `--new-run --again {store.run_id[:8]}`"
            )
        arrays = {"fill": pooled.fill} | unpack(self._parts[store.joint_model])[0]
        return model.Discriminant(pooled.schema, counts=pooled.counts, learner=model.JOINT_LEARNER, **arrays)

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
        self.seat.scheduler.lodge()
        self._is_lodged = True

    def note_contact(self) -> None:
        """After a restart, that lets stored statistics be served again."""
        self._is_lodged = bool(self._store.statistics)

    def _read(self, party: str, content: bytes) -> NoisedStatistics:
        assert self._entered
        schema, source = self._entered[0], f"what party {party!r} published"
        return NoisedStatistics.from_bytes(content, source).check(
            schema.digest, Coordinates(schema).width, source, self._run.joint
        )

    def _fetch(self, versions: Sequence[Version]) -> None:
        if not self._store.statistics:
            raise InputError(f"{self.seat.folder} holds no statistics for this run; restore it, or start a new run")
        named = {version.party: version.manifest for version in versions}
        if named.get(self._name) != self._store.statistics or self._store.all_statistics not in ({}, named):
            raise Refused("the scheduler names other statistics than this party has for the run; start a new run")
        for party, part in named.items():
            if part not in self._parts:
                content = self.seat.roster.peer(party).get_part(part, limits.PART_BYTES)
                if digest(content) != part:
                    raise Refused(f"party {party!r} sent other statistics than it told the scheduler of")
                self._parts.add(content)
        self._store.all_statistics = named

    def _everyones(self) -> dict[str, NoisedStatistics]:
        parts = sorted(self._store.all_statistics.items())
        return {party: self._read(party, self._parts[part]) for party, part in parts}

    def _measure(self, fitted: model.Discriminant, split: _Split) -> HeldBack | None:
        store = self._store
        if self._run.holdout and store.noised_counts is None:
            rows, labels = split.rows[split.held], split.labels[split.held]
            counts = held_back_counts(fitted, rows, labels, Accountant(*self._as_logged()))
            with store.database.transaction():
                self.seat.disclose(kinds_in(counts))
                store.noised_counts = counts
        self._lodge()
        return store.noised_counts

    def _finish(self, fitted: model.Discriminant, task: Task) -> None:
        parts = self._store.all_statistics
        own = self._everyones()[self._name]
        accountant = measuring.for_training(own.epsilon, own.delta, self._run.joint)
        threshold = measuring.threshold(accountant, bool(self._declared.profile.classes))
        self.seat.deliver(fitted.bundle(), fitted.bundle(fitted.shares_at(sorted(parts).index(self._name), threshold)))
        self._parts.keep_only({*parts.values(), self._store.joint_model})
        epsilon, delta = privacy_spent(self._log.entries())
        tally = Tally(learner=fitted.learner, rows_sent=0, rows_received=0, epsilon=epsilon, delta=delta)
        self.seat.keep_tally(tally, task)

    def _completed(self, shared: Shared) -> Shared:
        contributions = {
            party: Contribution(
                rows=round(noised.rows),
                classes=tuple(each.label for each in noised.classes),
                class_rows=tuple(round(each.rows) for each in noised.classes),
                epsilon=noised.epsilon,
                delta=noised.delta,
            )
            for party, noised in self._everyones().items()
        }
        return shared.but(released=contributions)

    def afterwards(self) -> None:
        if self._entered and not self._has_compared:
            split, self._has_compared = self._entered[1], True
            try:
                compare_with_own_model(
                    self.seat, self._prepared.settings, split.rows, split.labels, split.held, split.cases
                )
            except HmrError as error:
                self._prepared.note(f"its report does not compare the model with one of its own: {error}")

    def ping(self) -> None:
        """It is always ready, since it takes no example."""

    def part(self, wanted: str, caller: str) -> bytes:
        """Peers get this run's statistics and joint model, and no part of any other run."""
        if not self._is_lodged:
            raise Unreachable("this party has published nothing yet")
        if wanted not in (self._store.statistics, self._store.joint_model):
            raise Refused("there is no such part here")
        return self._parts[wanted]

    def receive(self, sender: str, example: Example) -> None:
        raise Refused("in a private run a party takes no example")

    def answer(self, client: str, cells: Cells, charge: Callable[[int], None]) -> Prediction:
        raise Refused("in a private run a party answers no query")
