"""The tasks and the answers that are the same under `paper`, `gates` and `joint`."""

import contextlib
import warnings
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from hmr_common.agreement.artefacts import find_artefacts
from hmr_common.errors import Refused, Unreachable
from hmr_common.model.bundle import MODEL_FILE, Bundle
from hmr_common.model.parts import NO_PROPOSAL, Published
from hmr_common.model.scoring import Scorer
from hmr_common.model.site import OWN_FILE, SITE_FILE
from hmr_common.protocol.fields import Cells
from hmr_common.protocol.messages import FREE_REPAIRS, Example, Outcome, Prediction, Report, Task, Version
from hmr_common.protocol.tasks import TASKS, Adds, TaskKind
from hmr_party.held_back.at_home import OnTrainingRows
from hmr_party.held_back.collecting import Collector
from hmr_party.held_back.evaluation import HeldBackRows, final_tally
from hmr_party.held_back.totalling import with_any_share_given
from hmr_party.learners.base import Learner
from hmr_party.ordinary import inbox, site_model
from hmr_party.ordinary.at_hand import Models, ModelsAtHand
from hmr_party.ordinary.choosing import Allowance
from hmr_party.ordinary.kept_model import AtHome
from hmr_party.ordinary.out_of_fold import as_if_unseen
from hmr_party.ordinary.outbox import Outbox
from hmr_party.ordinary.own_cases import misses_own_cases
from hmr_party.ordinary.own_checks import Honesty
from hmr_party.ordinary.publishing import NewVersion, kept_base, publish
from hmr_party.ordinary.sample import OutOfFold, Sample
from hmr_party.run.context import Context
from hmr_party.run.method import Handler, Method
from hmr_party.state.entries import Repaired
from hmr_party.state.shared import Shared
from hmr_party.state.stores import Choice

_MEND_TRIES = 20


@dataclass(frozen=True)
class Step:
    """One of a method's own tasks. It stores and sends nothing, and what it gives is then published or reported."""

    version: Callable[[Task, Models], NewVersion | None] = lambda task, models: None
    sums: Callable[[Task, Models], tuple[float, ...]] = lambda task, models: ()  # for the scheduler to add up
    rests_on_peers: bool = False  # its version must be made again by `refit` if a peer's model was missing


class Ordinary(Method):
    """A subclass says what the party publishes first, which rows it offers, and how it learns from examples."""

    DEFAULT_FOR_TABLES = "forest"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.sample = Sample(context)
        self.at_hand = ModelsAtHand(context, self.refit)
        self._outbox = Outbox(context)
        self._held_back = HeldBackRows(context)
        self._collector = Collector(context)
        self._honesty = Honesty(context, self.sample)
        self._mend_tries = 0
        self._home = AtHome(context, self.fitted_to_its_base)

    # What each method does in its own way.

    @abstractmethod
    def first_version(self) -> NewVersion:
        """Train on the party's own rows."""

    def kept_version(self) -> NewVersion | None:
        """In an update, give a first version with the last run's base, where that can stay."""
        return kept_base(self.context)

    @abstractmethod
    def steps(self) -> Mapping[TaskKind, Step]:
        """Say what to do in each task of its outline that `tasks` does not name."""

    @abstractmethod
    def choose(self, task: Task, models: Models, allowance: Allowance) -> Choice | Outcome:
        """Give a row to send in this turn, or the reason that there is none."""

    def repair(self, task: Task) -> NewVersion | None:
        """After a choice with no receiver. It retrains on all the party's rows, so that no single one drives it."""
        return None

    def refit(self, models: Models) -> NewVersion | None:
        """Make again whatever a step made from the peers' models, now that other ones are at hand."""
        return None

    def learner(self) -> Learner:
        """The learner behind the latest version."""
        return self.sample.learner

    def fitted_to_its_base(self, model: Published) -> Published:
        """Make again, for this party alone, whatever a step has fitted to the scores of another base."""
        return model

    def out_of_fold_scorer(self) -> Scorer:
        """Score the sample with copies of the own base that did not train on those rows, as far as there are any."""
        rows = OutOfFold(self.context, self.sample, np.ones(len(self.sample.indices), bool))
        rows.add(self.own.manifest.base, self.sample.out_of_fold)
        return rows.scorer

    # The tasks.

    def tasks(self) -> Mapping[TaskKind, Handler]:
        with_models = {
            TaskKind.TURN: self._turn,
            TaskKind.MEASURE: self._measure,
            TaskKind.FINISH: self._finish,
            **dict.fromkeys(self.steps(), self._take_step),
        }
        handlers = {kind: partial(self.at_hand.give_to, handler) for kind, handler in with_models.items()}
        return {TaskKind.TRAIN: self._train, **handlers}

    @property
    def own(self) -> Published:
        """The party's model in the open task."""
        return self.context.peers.models[self.context.name]

    @property
    def version(self) -> Version | None:
        if self.context.own is None:
            return None
        manifest = self.context.own.manifest
        return Version(party=manifest.party, number=manifest.version, manifest=manifest.digest)

    def pass_lost_versions(self) -> None:
        """After a recovery, publish the restored model again, under a number that the peers have not seen."""
        least = self.context.store.least_version
        if self.version and self.version.number < least:
            publish(self.context, NewVersion(NO_PROPOSAL | {"version": least}))

    def _train(self, task: Task) -> Report:
        store = self.context.store
        if self.context.own is None:
            _ = self._honesty.giveaways  # so that the operator hears of one before any row leaves
            with warnings.catch_warnings(action="ignore"):
                kept = self.kept_version()
                first = kept or self.first_version()

            def note_origin() -> None:
                store.retrained = not kept and store.earlier is not None
                store.forgotten = store.erased_lessons()

            publish(self.context, first, note_origin)
        return Report(task=task.number, retrained=store.retrained)

    def _turn(self, task: Task, models: Models) -> Report:
        store, repairs = self.context.store, self.context.store.repairs
        if task.number in repairs:
            return Report(task=task.number, outcome="repaired")
        kept_its_base = store.earlier is not None and not store.retrained  # it has had its repairs
        may_repair = len(repairs) < FREE_REPAIRS and not kept_its_base
        choice = self._outbox.select(task, self.choose, models, may_repair)
        if not isinstance(choice, Choice):
            return Report(task=task.number, outcome=choice)
        if choice.receivers:
            outcome, learners = self._outbox.send(task, choice)
            return Report(task=task.number, outcome=outcome, learners=tuple(learners))

        def count_repair() -> None:
            store.repairs = (*repairs, task.number)

        with warnings.catch_warnings(action="ignore"):
            repaired = self.repair(task)
        if repaired:
            entry = Repaired(**self._outbox.in_the_papers_terms(task, choice))
            publish(self.context, replace(repaired, entries=[entry]), count_repair)
        return Report(task=task.number, outcome="repaired")

    def _take_step(self, task: Task, models: Models) -> Report:
        context, step, before = self.context, self.steps()[task.kind], self._latest()

        def mark_done() -> None:
            context.store.learned_in = task.number
            if step.rests_on_peers:
                self.at_hand.note_missing()

        with warnings.catch_warnings(action="ignore"):
            new = step.version(task, models) if context.store.learned_in != task.number else None
        if new:
            publish(context, new, mark_done)
            if task.kind is TaskKind.LEARN:  # or the versions between two measurements would pile up
                self._drop_old_parts([*models, before])
        has_proposed = self._latest().manifest.proposal and TASKS[task.kind].adds is not Adds.SUMS
        return Report(task=task.number, sums=step.sums(task, models), outcome="proposed" if has_proposed else "")

    def _recover_artefacts(self) -> None:
        """Find them from the parties' profiles, if the run was stored without them."""
        context = self.context
        if context.store.artefacts is None:
            profiles = context.roster.gather("its columns", context.profile, context.profile_of)
            context.store.artefacts = find_artefacts(list(profiles.values()))

    def _measure(self, task: Task, models: Models) -> Report:
        self._recover_artefacts()
        store = self.context.store
        marked = {version.manifest for version in task.versions if version.party == self.context.name}
        with store.database.transaction():
            store.models = {model.manifest.party: model.manifest.digest for model in models}
            store.marked = tuple(sorted({*store.marked, *marked}))
        self._held_back.measure(task, self._latest(), models)
        self._drop_old_parts(models)
        return Report(task=task.number)

    def _drop_old_parts(self, models: Models) -> None:
        """Own versions on the curve stay, to be scored on a test file later."""
        context = self.context
        kept = [self._latest(), *models, *context.peers.earlier.values(), *context.on_curve()]
        context.parts.keep_only({part for model in kept for part in model.parts})

    def _on_training_rows(self, out_of_fold: Scorer, models: Models, site: Models) -> OnTrainingRows:
        """Scores out of fold are as flattering as held-back rows are, so they then make no verdict surer."""
        flattery = self._honesty.flattery
        is_of_use = len(self._held_back) and not flattery
        unseen = as_if_unseen(self.context, self.sample, out_of_fold, models, site) if is_of_use else None
        return OnTrainingRows(unseen, flattery, self._honesty.giveaways)

    def _finish(self, task: Task, models: Models) -> Report:
        report, context = self._measure(task, models), self.context
        bundle = Bundle(context.schema, models, context.parts).compared_with(task.versions)
        with warnings.catch_warnings(action="ignore"):
            out_of_fold = self.out_of_fold_scorer()
            site = site_model.adapt(context, self.sample, out_of_fold, models)
        on_training_rows = self._on_training_rows(out_of_fold, models, site)
        context.deliver(MODEL_FILE, bundle)
        site = [self._home.for_a_file(model, self.learner) if model.manifest.adaptation else model for model in site]
        context.deliver(SITE_FILE, replace(bundle, models=site, parts=context.drafts))
        if first := context.first_model():
            own = self._home.for_a_file(first, lambda: self.sample.learner)
            context.deliver(OWN_FILE, Bundle(context.schema, [own], context.drafts))
            first = self._home.real(first, lambda: self.sample.learner)
        tally = final_tally(context, self._latest()).but(
            came_trained=self.sample.came_trained,
            misses_own_cases=misses_own_cases(context, self.sample, out_of_fold, models),
        )
        tally = tally.but(**self._held_back.conclude(task, first, models, site, tally.came_trained, on_training_rows))
        tally = with_any_share_given(tally, context.store.tally)
        context.keep_tally(tally.but(stale=tuple(sorted({*bundle.lacking, *bundle.stale}))), task)
        return report

    def completed(self, shared: Shared) -> Shared:
        return shared.but(
            totals=self._collector.totals(shared),
            tallies={name: tally.but(share=None) for name, tally in shared.tallies.items()},
            artefacts=self.context.store.artefacts or (),
            earlier_classes=self.context.store.earlier_classes,
        )

    def can_mend(self) -> bool:
        """Whether a party answers whose final model this one missed."""
        tally = self.context.store.tally
        for name in tally.stale if tally and self._mend_tries < _MEND_TRIES else ():
            with contextlib.suppress(Unreachable, Refused):
                self.context.roster.peer(name).ping()
                self._mend_tries += 1
                return True
        return False

    # The answers.

    def _latest(self) -> Published:
        if self.context.own is None:
            raise Unreachable("this party has no model yet")
        return self.context.own

    def ping(self) -> None:
        self._latest()

    def part(self, wanted: str, caller: str) -> bytes:
        context, own = self.context, self._latest()
        if wanted != "schema":
            return context.parts[own.manifest.digest if wanted == "current" else wanted]
        if caller in context.policy.clients:
            context.disclose(["answers"], caller)
        return context.schema.to_bytes()

    def receive(self, sender: str, example: Example) -> None:
        self._latest()
        inbox.receive(self.context, sender, example)

    def answer(self, client: str, cells: Cells, charge: Callable[[int], None]) -> Prediction:
        """Give this party's scores in the combination. The highest of all the parties' is the combined model's."""
        context, own = self.context, self._latest()
        rows = context.setup.kind.from_cells(cells)
        charge(len(rows))
        context.disclose(["answers"], client)
        published = (context.peers.models if own.manifest.mixing else {}) | {context.name: own}
        scorer, real, shares = context.scorer(rows), self._home.real(own, self.learner), np.zeros(0)
        if own.manifest.mixing and any(model.manifest.agreement is not None for model in published.values()):
            shares = scorer.log_shares(list(published.values()), real)
        models = published | {context.name: real}
        scores = scorer.all_scores(list(models.values())).scores[list(models).index(context.name)]
        return Prediction(
            classes=own.manifest.classes,
            scores=np.asarray(scores, "<f4").tobytes(),
            log_shares=np.asarray(shares, "<f4").tobytes(),
            version=own.manifest.version,
        )
