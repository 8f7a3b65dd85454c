"""The tasks of `gates` at one party. A model changes only after the parties' check rows have shown that it helps."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from hmr_common import logs
from hmr_common.errors import Refused, Unreachable
from hmr_common.model.formula import Evidence
from hmr_common.model.gate import Gate
from hmr_common.model.parts import NO_PROPOSAL, Manifest, Published
from hmr_common.model.scoring import BadBase, Scorer
from hmr_common.protocol.messages import Outcome, Task
from hmr_common.protocol.tasks import TaskKind
from hmr_common.protocol.votes import SHIFTS, Vote
from hmr_common.records import digest
from hmr_common.rows import Array
from hmr_party.fitting.class_rates import class_offsets
from hmr_party.fitting.newton import Newton
from hmr_party.learners.base import Learner
from hmr_party.methods.gates import checking
from hmr_party.methods.gates.checking import CheckRows
from hmr_party.methods.gates.few_rows import MADE_UP_ROWS, confidence_line
from hmr_party.methods.gates.sender import Sender
from hmr_party.methods.gates.sketch import Sketch
from hmr_party.methods.gates.space_choice import choose_space, has_a_lone_class, needs_embedding, needs_sketches
from hmr_party.methods.gates.spaces import Columns, Space, Trees
from hmr_party.methods.gates.trainer import Trainer
from hmr_party.methods.gates.tuning import (
    BLURRED,
    HALF_BLURRED,
    ON_FEW_ROWS,
    ON_IMAGES,
    ON_NOISE,
    ON_VECTORS,
    WITH_A_SAMPLE,
    Tuning,
)
from hmr_party.methods.gates.weight import any_gave_a_sample, known_weight, weight_of
from hmr_party.ordinary.at_hand import Models
from hmr_party.ordinary.choosing import Allowance
from hmr_party.ordinary.method import Ordinary, Step
from hmr_party.ordinary.publishing import NewVersion, first_base
from hmr_party.ordinary.sample import OutOfFold, Retrained
from hmr_party.run.context import Context
from hmr_party.state.stores import Choice

_SKETCHED_ROWS = 50_000
_MOST_BIASED = 12


class Gates(Ordinary):
    DEFAULT_FOR_TABLES = "blend"  # it would take too long to train again after every example, as `paper` must

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._stated = Tuning.parse(context.settings.tuning, "`tuning`")
        self._is_spare, self._is_trained_on = checking.split(context, self._stated, self.sample)
        self._is_a_table = context.setup.kind.has_columns and not context.schema.encoder
        self._trainer_for: tuple[object, Trainer | None] = None, None
        self._fitted_trees: Trees | None = None
        self._last_retrained: tuple[int, Retrained | None] = 0, None

    def steps(self) -> Mapping[TaskKind, Step]:
        return {
            TaskKind.SKETCH: Step(self._sketch),
            TaskKind.ADAPT: Step(self._adapt, rests_on_peers=True),
            TaskKind.WEIGH: Step(sums=self._weigh),
            TaskKind.MIX: Step(self._mix),
            TaskKind.APPRAISE: Step(sums=self._appraise),
            TaskKind.LEARN: Step(self._propose),
            TaskKind.SETTLE: Step(self._propose),
            TaskKind.JUDGE: Step(sums=self._judge),
            TaskKind.ADOPT: Step(self._adopt),
        }

    # The base.

    def trained_learner(self) -> Learner:
        return self.sample.trained_learner()

    def first_version(self) -> NewVersion:
        """In an update, a base that had learned from examples learns those that remain."""
        context, earlier = self.context, self.context.store.earlier
        count = len(context.learned_examples()) if earlier and earlier.base_has_lessons else 0
        retrained = self._retrained_base(count) if count >= context.settings.publish_every else None
        if retrained:
            return self._weighted(replace(retrained, fields=retrained.fields | {"lessons": count}))
        return self._weighted(first_base(context, self.trained_learner(), embed=needs_embedding(context.schema)))

    def _weighted(self, first: NewVersion) -> NewVersion:
        """The weight of a model that came trained is published at once, as the peers may have to go by it."""
        return replace(first, fields=first.fields | {"rows": known_weight(self.context, self.sample.came_trained)})

    def kept_version(self) -> NewVersion | None:
        """A base that has learned examples stays only if the surrogates of those that remain give it again."""
        kept = self.context.kept
        if kept and kept.lessons:
            again = self._retrained_base(kept.lessons)
            if again is None or again.fields["base"] != kept.base:
                return None
        version = super().kept_version()
        return version and self._weighted(version)

    def _retrained(self, count: int) -> Retrained | None:
        """Give the own model after it has learned the first so many examples."""
        if self._last_retrained[0] != count:
            examples = self.context.store.examples()[:count]
            self._last_retrained = count, self.sample.retrained(self.context.labelled(examples)) if examples else None
        return self._last_retrained[1]

    def _retrained_base(self, count: int) -> NewVersion | None:
        retrained = self._retrained(count)
        return first_base(self.context, retrained.learner, embed=True) if retrained else None

    def _with_few_rows(self, models: Models) -> list[str]:
        """Smallest first, and only if much hangs on their gates. Small sites that are alike need modest ones."""
        if not (self._is_a_table and (has_a_lone_class(models) or any_gave_a_sample(self.context, models))):
            return []
        members = sorted(self.context.roster.members, key=lambda member: member.rows)
        return [member.name for member in members if member.rows <= self._stated.few_rows]

    @cached_property
    def _has_few_rows(self) -> bool:
        return self.context.name in self._with_few_rows(self.context.peers.in_order())

    @cached_property
    def _is_checked(self) -> Array:
        """A gate on few rows trains on all of them, and is quick to train again for each fold."""
        return self._is_spare | self._has_few_rows

    @cached_property
    def tuning(self) -> Tuning:
        setup = self.context.setup
        to_suit_the_rows = ON_VECTORS if setup.schema.encoder else {} if setup.kind.has_columns else ON_IMAGES
        if self._has_few_rows:
            to_suit_the_rows = ON_FEW_ROWS
        return Tuning.parse(self._to_suit_the_base() | to_suit_the_rows | setup.settings.tuning, "`tuning`")

    def _to_suit_the_base(self) -> dict[str, float]:
        """Beside a smooth base, a sharp gate would be what gives single rows away."""
        manifest = self.own.manifest
        if manifest.learner == "blend":
            return ON_NOISE if self.sample.is_noisy else {}
        # A base of one class has no trees, whatever its learner. A user's model shows them by its ONNX operators.
        of_trees = manifest.learner in ("forest", "boosting") or b"TreeEnsemble" in self.context.parts[manifest.base]
        return {} if of_trees else HALF_BLURRED if self.sample.came_trained and self._is_a_table else BLURRED

    # The party's own rows, out of fold.

    @cached_property
    def _all_rows(self) -> OutOfFold:
        return OutOfFold(self.context, self.sample, np.ones(len(self._is_checked), bool))

    @cached_property
    def _counted_rows(self) -> OutOfFold:
        counted = self._is_checked & self.context.may_leave[self.sample.indices]
        if self._has_few_rows and not counted.all():  # or the sums would count the rows that are kept home
            places = self.context.secret_rng("counted").permutation(np.flatnonzero(counted))
            counted[places[: len(places) % self.context.policy.min_summary_rows]] = False
        # Where none may be counted, `CheckRows` gives no sums.
        return OutOfFold(self.context, self.sample, counted if counted.any() else self._is_checked)

    @cached_property
    def _check_rows(self) -> CheckRows:
        return CheckRows(self.context, self.tuning, self.sample, self._counted_rows, self._is_spare)

    @cached_property
    def _sender(self) -> Sender:
        return Sender(self.context, self.tuning, self.sample, self._all_rows.scorer, self._is_checked)

    def _use_out_of_fold_scores(self, models: Models) -> None:
        """Score the party's own rows with copies of its base and its gate's trees that did not train on them.

        A model is overconfident on its training rows, so weights fitted to those scores would trust it too much.
        """
        both, gate = (self._counted_rows, self._all_rows), self.own.gate
        for manifest in (model.manifest for model in models if model.manifest.party == self.context.name):
            if manifest.base not in self._all_rows.bases:
                retrained = self._retrained(manifest.lessons) if manifest.lessons else None
                scores = retrained.out_of_fold if retrained else self.sample.out_of_fold
                for rows in both:
                    rows.add(manifest.base, scores)
        if gate and gate.trees and self.tuning.tree_refit and gate.trees not in self._all_rows.bases:
            trees = self._trees(self.context.peers.in_order())
            for rows in both if trees else ():
                assert trees
                rows.add(gate.trees, trees.out_of_fold, "embedding")
        is_due = gate and self._has_few_rows and not self._all_rows.scorer.optimism
        if is_due and (trainer := self._trainer(self.context.peers.in_order())):
            optimism = trainer.optimism()
            for rows in both:
                rows.scorer.optimism[self.context.name] = Evidence(*(kind[rows.rows] for kind in optimism))

    def check_rows(self, models: Models) -> CheckRows:
        self._use_out_of_fold_scores(models)
        return self._check_rows

    def out_of_fold_scorer(self) -> Scorer:
        self._use_out_of_fold_scores([self.own])
        return self._all_rows.scorer

    # Making the gate.

    @cached_property
    def _plain_scorer(self) -> Scorer:
        return self.context.scorer(self.sample.data.rows)

    def _content(self, gate: Gate) -> bytes:
        """A gate on embeddings is wide, and every version goes to every party. Half precision is enough for it."""
        return gate.to_bytes(half=self.context.schema.encoder is not None)

    def _trainer(self, models: Models) -> Trainer | None:
        """None where this party can have no gate. Its base then counts the same for every row."""
        context = self.context
        inputs = [model.manifest.sketch or model.manifest.base for model in models]
        if self._trainer_for[0] != inputs:
            has_enough = len(np.unique(context.local.keys)) >= context.policy.min_summary_rows
            space = choose_space(context, self.tuning, models, self.sample.data.y) if has_enough else None
            trainer = None
            if space:
                used = self._is_trained_on | self._has_few_rows
                trainer = Trainer(context, self.tuning, space, self.sample, self._plain_scorer, used)
            self._trainer_for, self._fitted_trees = (inputs, trainer), None
        return self._trainer_for[1]

    def _trees(self, models: Models) -> Trees | None:
        """They are the same again after a restart."""
        trainer = self._trainer(models)
        if trainer and self._fitted_trees is None:
            space, scorer, rng = trainer.space, self._plain_scorer, self.context.secret_rng("trees")
            self._fitted_trees = space.trees(scorer.features(space.sources), self._is_checked, scorer, rng)
        return self._fitted_trees

    def _sketch(self, task: Task, models: Models) -> NewVersion:
        context = self.context
        weight, notes = weight_of(context, models, self.sample.came_trained)
        fields = {"rows": weight}
        self._recover_artefacts()  # a gate must not read such columns
        if not needs_sketches(context.schema, models) or context.policy.epsilon:
            return NewVersion(fields, notes=notes)
        rows = context.secret_rng("sketch").permutation(context.permissions.for_statistics)[:_SKETCHED_ROWS]
        sketch = Sketch.of(
            context.local.training.rows[rows], context.policy, self._stated.levels, context.setup.reserved
        )
        return NewVersion(fields | {"sketch": sketch.digest}, [sketch.to_bytes()], notes=notes)

    def _adapt(self, task: Task | None, models: Models) -> NewVersion:
        """A gate that replaces another learns the examples that the other had learned."""
        context, trainer = self.context, self._trainer(models)
        fields = NO_PROPOSAL | {"gate": "", "mixing": self.tuning.first_weights, "offsets": ()}
        if trainer is None:
            return NewVersion(fields)
        trees = self._trees(models)
        gate = replace(trainer.first_gate, trees=digest(trees.base) if trees else "")
        gate = replace(gate, confidence=self._confidence(trainer.space, self.own.manifest))
        learned = context.learned_examples()
        if len(learned) >= context.settings.publish_every:
            gate = trainer.mended(gate, context.labelled(learned), context.secret_rng("relearn"))
        content = self._content(gate)
        bases = [*context.drafts.made_among(gate.bases), *([trees.base] if trees else [])]
        return NewVersion(fields | {"gate": digest(content)}, [content, *bases])

    def _confidence(self, space: Space, manifest: Manifest) -> tuple[float, ...]:
        context = self.context
        if not (self._has_few_rows and isinstance(space, Columns)) or context.setup.reserved == 1:
            return ()
        made_up = space.far_cells(self.sample.data.rows, MADE_UP_ROWS, context.secret_rng("confidence"))
        places, scores = self.sample.out_of_fold
        own = scores if len(places) else self._plain_scorer.base_scores(manifest)
        return confidence_line(own, context.scorer(made_up).base_scores(manifest))

    def fitted_to_its_base(self, model: Published) -> Published:
        trainer = model.gate and model.gate.confidence and self._trainer(self.context.peers.in_order())
        if not (trainer and model.gate):
            return model
        gate = replace(model.gate, confidence=self._confidence(trainer.space, model.manifest))
        return replace(model, manifest=model.manifest.but(gate=self.context.drafts.add(self._content(gate))), gate=gate)

    def refit(self, models: Models) -> NewVersion | None:
        """Make a new gate, under the coefficients that the parties have fitted together."""
        if not self.own.manifest.mixing:
            return None
        new = self._adapt(None, models)
        return replace(new, fields=new.fields | self.own.manifest.model_dump(include={"mixing", "offsets"}))

    # Fitting the coefficients of the evidence.

    def _fit(self, task: Task, models: Models) -> Newton:
        # The pull towards the plain mean would drown a class that one party alone has.
        tuning = self.tuning.but(plain_pull=0) if has_a_lone_class(models) else self.tuning
        if any_gave_a_sample(self.context, models):
            tuning = Tuning.parse(tuning.model_dump() | WITH_A_SAMPLE | self.context.settings.tuning, "`tuning`")
        return checking.fit_mixing([totals.sums for totals in task.totals], tuning, len(self._biased(models)))

    def _biased(self, models: Models) -> list[str]:
        """The parties whose weights get a bias. Each adds many sums to a round, so only the smallest few do."""
        return self._with_few_rows(models)[:_MOST_BIASED]

    def _weigh(self, task: Task, models: Models) -> tuple[float, ...]:
        return self.check_rows(models).weighing_sums(models, self._biased(models), self._fit(task, models).trying)

    def _mix(self, task: Task, models: Models) -> NewVersion:
        context, best = self.context, self._fit(task, models).best
        mixing = best[: len(Evidence._fields)]
        offsets = self._offsets(mixing) + checking.biases(self._biased(models), best).get(context.name, 0)
        fields = {"mixing": tuple(mixing.tolist()), "batch": context.settings.publish_every}
        return NewVersion(fields | {"offsets": tuple(offsets.round(2).tolist()) if offsets.any() else ()})

    def _offsets(self, mixing: Array) -> Array:
        """Scores that are raised to a power above 1 would make a rare class rarer still."""
        places = self.sample.out_of_fold.places
        if not len(places) or self.context.setup.reserved == 1:
            return np.zeros(self.context.setup.reserved)
        evidence = self.out_of_fold_scorer().evidence(self.own)
        logs = (mixing[0] * evidence.base + mixing[1] * evidence.network)[places]
        y = self.context.local.targets[self.sample.data.y[places]]
        return class_offsets(logs, y, self.sample.row_weights(places)).clip(-20, 20)

    # Examples: choosing them, proposing a version that has learned them, and voting on it.

    def _appraise(self, task: Task, models: Models) -> tuple[float, ...]:
        return self.check_rows(models).appraisal(self._sender.mendable(models))

    def choose(self, task: Task, models: Models, allowance: Allowance) -> Choice | Outcome:
        self._use_out_of_fold_scores(models)
        return self._sender.choose(task, models, allowance)

    def _propose(self, task: Task, models: Models) -> NewVersion | None:
        """Examples are learned several at a time, so that no version differs from another by one row's doing."""
        context, least = self.context, self.context.settings.publish_every
        examples = context.store.examples()
        new = [held.example.exchange for held in examples if not held.learned]
        # The budget's last examples would be too few for a version of their own, so this one waits for them.
        if len(new) < least or (task.kind is TaskKind.LEARN and 0 < task.budget_left < least):
            return None
        gate, trainer = self.own.gate, self._trainer(models)
        if gate is None or trainer is None or not trainer.can_mend(gate):
            return None
        rng = context.secret_rng("proposal", len(examples))
        content = self._content(trainer.mended(gate, context.labelled(examples), rng))
        if context.settings.calibration:  # what a user's own calibration makes is theirs to judge
            return NewVersion({"gate": digest(content)}, [content], learned=new)
        base = self._retrained_base(len(examples)) if isinstance(trainer.space, Columns) else None
        if base is None:
            return NewVersion({"proposal": digest(content)}, [content], learned=new)
        fields = {"proposal": digest(content), "proposed_base": base.fields["base"]}
        return NewVersion(fields, [content, *base.parts], learned=new)

    def _with_proposal(self, manifest: Manifest) -> Manifest:
        """The version that it would become. Only its owner knows how many examples a proposed base has learned."""
        if not manifest.proposed_base:
            return manifest.but(gate=manifest.proposal)
        lessons = len(self.context.learned_examples()) if manifest.party == self.context.name else 0
        return manifest.but(gate=manifest.proposal, base=manifest.proposed_base, lessons=lessons)

    def _judge(self, task: Task, models: Models) -> tuple[float, ...]:
        pairs = [(model, self._as_proposed(model)) for model in models]
        tried = [[new if new is old else _shifted(new, shift) for old, new in pairs] for shift in SHIFTS]
        return self.check_rows(models).vote(models, tried)

    def _as_proposed(self, model: Published) -> Published:
        """It stays as it is, if it has no proposal or that cannot be had."""
        peers, party, gate = self.context.peers, model.manifest.party, model.gate
        is_present = any(member.present for member in peers.members if member.name == party)
        if not (gate and model.manifest.proposal and is_present):
            return model
        manifest = self._with_proposal(model.manifest)
        try:
            peers.fetch(party, manifest.base)
            mended = Gate.from_bytes(peers.fetch(party, manifest.gate), len(manifest.classes))
            gate = replace(gate, layers=mended.layers) if mended.sources == gate.sources else gate
            proposed = replace(model, manifest=manifest, gate=gate)
            self.check_rows([proposed]).try_out(proposed)
        except (Refused, Unreachable) as error:
            if isinstance(error, BadBase) and error.base not in (model.manifest.proposal, model.manifest.proposed_base):
                raise
            logs.warning("proposal not taken", party=party, reason=str(error))
            return model
        return proposed

    def _adopt(self, task: Task, models: Models) -> NewVersion | None:
        if not self.own.manifest.proposal:
            return None
        vote = Vote.of(task.totals[-1].sums if task.totals else ())
        if not vote.helps:
            return NewVersion(NO_PROPOSAL)
        kept = self._with_proposal(self.own.manifest)
        gate = Gate.from_bytes(self.context.parts[kept.gate], len(kept.classes))
        content = self._content(gate.shifted(vote.shift, len(kept.classes)))
        fields = NO_PROPOSAL | kept.model_dump(include={"base", "lessons"}) | {"gate": digest(content)}
        return NewVersion(fields, [content])


def _shifted(model: Published, by: float) -> Published:
    assert model.gate
    gate = model.gate.shifted(by, len(model.manifest.classes))
    return replace(model, manifest=model.manifest.but(gate=digest(gate.to_bytes())), gate=gate)


METHOD = Gates
