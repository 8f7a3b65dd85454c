"""What a party does in each task of a private run.

Noise is drawn for the statistics, for any joint rounds and for the held-back counts. Each result is committed together
with its entry in the log, and the scheduler holds the log's head before the result can leave. So a restart sends what
was stored, and a restored party is stopped until it has counted what it forgot as spent.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from hmr_common import limits
from hmr_common.errors import HmrError, InputError, Refused, Unreachable, listing
from hmr_common.model.arrays import unpack
from hmr_common.model.bundle import MODEL_FILE
from hmr_common.model.site import SITE_FILE
from hmr_common.protocol.disclosures.carried import kinds_in
from hmr_common.protocol.fields import Cells
from hmr_common.protocol.joint_ends import WITHOUT_A_MODEL
from hmr_common.protocol.messages import Example, HeldBack, Prediction, Report, Tally, Task, Version
from hmr_common.protocol.tasks import TaskKind
from hmr_common.records import digest
from hmr_common.schema import Schema
from hmr_party.masked_sums.rounds import Work
from hmr_party.methods.private import measuring, model
from hmr_party.methods.private.at_home import compare_with_own_model
from hmr_party.methods.private.coordinates import Coordinates
from hmr_party.methods.private.entering import Split
from hmr_party.methods.private.gradients import Descent
from hmr_party.methods.private.held_back import held_back_counts
from hmr_party.methods.private.joint_work import PrivateWork
from hmr_party.methods.private.statistics import NoisedStatistics
from hmr_party.policy.noise import Accountant, check_allowance
from hmr_party.run.context import Context
from hmr_party.run.method import Handler, Method
from hmr_party.state.entries import Noised, privacy_spent
from hmr_party.state.shared import Contribution, Shared


def check_epsilon(context: Context) -> None:
    check_allowance(context.policy, context.log.epsilon_spent(), context.run.privacy_for(context.policy)[0])


class Private(Method):
    def __init__(self, context: Context, declared: Sequence[str], schema: Schema, split: Split) -> None:
        """`declared` are the classes that the party's settings state."""
        super().__init__(context)
        self._declared, self._schema, self._split = declared, schema, split
        self._run, self._store, self._log, self._parts = context.run, context.store, context.log, context.parts
        self._is_lodged = False
        self._has_compared = False

    def tasks(self) -> Mapping[TaskKind, Handler]:
        return {TaskKind.TRAIN: self._train, TaskKind.MEASURE: self._measure, TaskKind.FINISH: self._finish}

    def _train(self, task: Task) -> Report:
        if not self._store.statistics:
            self._publish()
        self._lodge()
        return Report(
            task=task.number, version=Version(party=self.context.name, number=1, manifest=self._store.statistics)
        )

    def _measure(self, task: Task) -> Report:
        return Report(task=task.number, held_back=self._counts(self._model(task)))

    def _finish(self, task: Task) -> Report:
        context, fitted, parts = self.context, self._model(task), self._store.all_statistics
        counts, own = self._counts(fitted), self._everyones()[context.name]
        accountant = measuring.for_training(own.epsilon, own.delta, self._run.joint)
        threshold = measuring.threshold(accountant, bool(self._declared))
        context.deliver(MODEL_FILE, fitted.bundle())
        context.deliver(SITE_FILE, fitted.bundle(fitted.shares_at(sorted(parts).index(context.name), threshold)))
        self._parts.keep_only({*parts.values(), self._store.joint_model})
        epsilon, delta = privacy_spent(self._log.entries())
        tally = Tally(learner=fitted.learner, rows_sent=0, rows_received=0, epsilon=epsilon, delta=delta)
        context.keep_tally(tally, task)
        return Report(task=task.number, held_back=counts)

    def _model(self, task: Task) -> model.Discriminant:
        self._fetch(task.versions)
        return self._joint_model() if self._run.joint else model.fit(self._schema, list(self._everyones().values()))

    def _accountant(self) -> Accountant:
        return Accountant(*self._run.privacy_for(self.context.policy))

    def _as_logged(self) -> tuple[float, float]:
        """Never more epsilon and delta than were logged with the statistics, even if the policy has changed since."""
        own, now = self._everyones()[self.context.name], self._accountant()
        return min(own.epsilon, now.epsilon), min(own.delta, now.delta)

    def _publish(self) -> None:
        check_epsilon(self.context)
        view, split, is_joint = Coordinates(self._schema), self._split, self._run.joint
        epsilon, delta = self._run.privacy_for(self.context.policy)
        accountant = measuring.for_training(epsilon, delta, is_joint)
        x, labels, declared = view(split.rows[~split.held]), split.labels[~split.held], tuple(self._declared)
        noised = measuring.noised_statistics(x, labels, view, declared, accountant, self._schema.digest, is_joint)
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

    def _pooled(self) -> model.Pooled:
        published = list(self._everyones().values())
        accountants = (measuring.for_training(own.epsilon, own.delta, is_joint=True) for own in published)
        thresholds = [measuring.threshold(accountant, declared=False) for accountant in accountants]
        return model.Pooled.of(self._schema, published).with_missed(thresholds)

    def joint_work(self, task: Task) -> Work:
        self._fetch(task.versions)
        schema, split, pooled, declared = self._schema, self._split, self._pooled(), self._declared
        accountant = measuring.for_training(*self._as_logged(), is_joint=True)
        numbers = {label: pooled.schema.class_index(label) for label in set(split.labels)}
        left_out = {label for label, number in numbers.items() if number < 0 or (declared and label not in declared)}
        self._note_left_out(left_out, declared, accountant)
        used = ~split.held & ~np.isin(split.labels, list(left_out))
        y = np.array([numbers[label] for label in split.labels[used]], int)
        everyones = self._everyones()
        holders = (model.Pooled.of(schema, [*everyones.values()]).counts > 0).sum(axis=0)
        descent = Descent(pooled, Coordinates(schema)(split.rows[used]), y, classes_are_shared=holders.min() > 1)
        return PrivateWork(self.context, descent, everyones[self.context.name], [*everyones.values()], accountant)

    def _joint_model(self) -> model.Discriminant:
        store, pooled = self._store, self._pooled()
        if not store.joint_model:
            why = WITHOUT_A_MODEL.get(store.joint_end, f"{self.context.folder} has lost it")
            raise InputError(
                f"this run's epsilon is spent, and there is no joint model: {why}. To spend it again, give the "
                f"same command with `--new-run --again {store.run_id[:8]}`"
            )
        arrays = {"fill": pooled.fill} | unpack(self._parts[store.joint_model])[0]
        return model.Discriminant(pooled.schema, counts=pooled.counts, learner=model.JOINT_LEARNER, **arrays)

    def _note_left_out(self, labels: set[str], declared: Sequence[str], accountant: Accountant) -> None:
        if undeclared := labels - set(declared) if declared else set():
            self.context.note(f"left out the rows labelled {listing(sorted(undeclared))}, which `classes` lacks")
        if small := labels - undeclared:
            remedy = "" if declared else ", labels declared with --classes need fewer, and --relabel joins spellings"
            self.context.note(
                f"left out the rows labelled {listing(sorted(small))}. At epsilon {accountant.epsilon:g} a label needs "
                f"about {measuring.threshold(accountant, bool(declared)):,.0f} training rows{remedy}"
            )

    def _lodge(self) -> None:
        self.context.scheduler.lodge()
        self._is_lodged = True

    def note_contact(self) -> None:
        """After a restart, that lets stored statistics be served again."""
        self._is_lodged = bool(self._store.statistics)

    def _read(self, party: str, content: bytes) -> NoisedStatistics:
        schema, source = self._schema, f"what party {party!r} published"
        return NoisedStatistics.from_bytes(content, source).check(
            schema.digest, Coordinates(schema).width, source, self._run.joint
        )

    def _fetch(self, versions: Sequence[Version]) -> None:
        if not self._store.statistics:
            raise InputError(f"{self.context.folder} holds no statistics for this run; restore it, or start a new run")
        named = {version.party: version.manifest for version in versions}
        if named.get(self.context.name) != self._store.statistics or self._store.all_statistics not in ({}, named):
            raise Refused("the scheduler names other statistics than this party has for the run; start a new run")
        for party, part in named.items():
            if part not in self._parts:
                content = self.context.roster.peer(party).get_part(part, limits.PART_BYTES)
                if digest(content) != part:
                    raise Refused(f"party {party!r} sent other statistics than it told the scheduler of")
                self._parts.add(content)
        self._store.all_statistics = named

    def _everyones(self) -> dict[str, NoisedStatistics]:
        parts = sorted(self._store.all_statistics.items())
        return {party: self._read(party, self._parts[part]) for party, part in parts}

    def _counts(self, fitted: model.Discriminant) -> HeldBack | None:
        store, split = self._store, self._split
        if self._run.holdout and store.noised_counts is None:
            rows, labels = split.rows[split.held], split.labels[split.held]
            counts = held_back_counts(fitted, rows, labels, Accountant(*self._as_logged()))
            with store.database.transaction():
                self.context.disclose(kinds_in(counts))
                store.noised_counts = counts
        self._lodge()
        return store.noised_counts

    def completed(self, shared: Shared) -> Shared:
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
        if not self._has_compared:
            self._has_compared = True
            try:
                compare_with_own_model(self.context, self._split)
            except HmrError as error:
                self.context.note(f"its report does not compare the model with one of its own: {error}")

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
