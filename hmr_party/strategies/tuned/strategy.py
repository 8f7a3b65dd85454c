"""Strategy `tuned` at one party: a base, a gate that says where it has a say, and examples that mend both.

sketch      Publish how each column is spread.
summarise   If the run has summaries, publish statistics of each class.
adapt       Publish a gate.
weigh       Give sums, from which all the parties fit how much each kind of evidence counts. This is repeated.
mix         Publish those weights.
joint       If the run has a joint model, give `hmr_party.joint` the rows to train it on.
appraise    If no budget was given, give sums on what examples would buy.
turn        Offer a violation to the party that is to blame for it.
learn       With enough new examples, propose a gate and a built-in forest that have learned their surrogates.
judge       Give sums on whether the proposals help.
adopt       Keep the own proposal if they do, and drop it if not.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from hmr_common import logs
from hmr_common.errors import Refused, Unreachable
from hmr_common.model.gate import Gate
from hmr_common.model.parts import NO_PROPOSAL, Manifest, Published
from hmr_common.model.scoring import BadBase, Scorer
from hmr_common.protocol import revisions
from hmr_common.protocol.messages import Outcome, Task
from hmr_common.protocol.tasks import TaskKind
from hmr_common.protocol.verdict import SHIFTS, Verdict
from hmr_common.records import digest
from hmr_common.rows import Array
from hmr_party.learners.base import Learner
from hmr_party.models.embedding import joint_axes
from hmr_party.state.stores import Choice, HeldExample
from hmr_party.strategies.base import Allowance, JointPlan, NewVersion, Step, Strategy
from hmr_party.strategies.briefing import Briefing, Peers
from hmr_party.strategies.offsets import class_offsets
from hmr_party.strategies.sample import AsIfNew, Sample
from hmr_party.strategies.tuned import checking, summarising
from hmr_party.strategies.tuned.checking import CheckRows
from hmr_party.strategies.tuned.joint_material import material
from hmr_party.strategies.tuned.joint_plan import plan
from hmr_party.strategies.tuned.sender import Sender
from hmr_party.strategies.tuned.sketch import Sketch
from hmr_party.strategies.tuned.space_choice import choose_space, has_a_lone_class, needs_embedding, needs_sketches
from hmr_party.strategies.tuned.spaces import Columns, Space, Trees
from hmr_party.strategies.tuned.trainer import Trainer
from hmr_party.strategies.tuned.tuning import BLURRED, ON_IMAGES, ON_NOISE, ON_VECTORS, Tuning

Models = Sequence[Published]
_SKETCHED_ROWS = 50_000


class Tuned(Strategy):
    """A model changes only after the parties' check rows have shown that the change helps."""

    def __init__(self, briefing: Briefing, sample: Sample, peers: Peers) -> None:
        super().__init__(briefing, sample, peers)
        self._check, self._used = checking.split(
            briefing, Tuning.parse(briefing.setup.settings.tuning, "`tuning`"), sample
        )
        self._trainer_for: tuple[object, Trainer | None] = None, None
        self._fitted_trees: Trees | None = None
        self._last_taught: tuple[int, tuple[Learner, Array] | None] = 0, None

    def first_version(self) -> NewVersion:
        """In an update, a base that had learned from examples learns those that remain."""
        learned = len(self._learned()) if self._briefing.memory.had_lessons() else 0
        if learned >= self._briefing.setup.settings.publish_every and (taught := self._taught_base(learned)):
            return replace(taught, fields=taught.fields | {"lessons": learned})
        learner, schema = self._sample.trained_learner(), self._briefing.setup.schema
        if self._briefing.run.joint and schema.has_plain_images:
            learner.setup = replace(learner.setup, joint_axes=joint_axes(len(self._peers.members)))
        return self._first_base(learner, embed=needs_embedding(schema))

    def kept_version(self) -> NewVersion | None:
        """A base that has learned examples stays only if the surrogates of those that remain give it again."""
        inherited = self._briefing.memory.inherited()
        if inherited and inherited.manifest.lessons:
            again = self._taught_base(inherited.manifest.lessons)
            if again is None or again.fields["base"] != inherited.manifest.base:
                return None
        return super().kept_version()

    def steps(self) -> Mapping[TaskKind, Step]:
        return {
            TaskKind.SKETCH: Step(self._sketch),
            TaskKind.SUMMARISE: Step(self._summarise),
            TaskKind.ADAPT: Step(lambda task, models: self._adapt(models), rests_on_peers=True),
            TaskKind.WEIGH: Step(sums=self._weigh),
            TaskKind.MIX: Step(self._mix),
            TaskKind.APPRAISE: Step(sums=self._appraise),
            TaskKind.LEARN: Step(self._propose),
            TaskKind.SETTLE: Step(self._propose),
            TaskKind.JUDGE: Step(sums=self._judge),
            TaskKind.ADOPT: Step(self._adopt),
        }

    @property
    def _own(self) -> Published:
        return self._peers.models[self._briefing.name]

    @cached_property
    def _tuning(self) -> Tuning:
        setup = self._briefing.setup
        to_suit_the_rows = ON_VECTORS if setup.schema.encoder else {} if setup.kind.has_columns else ON_IMAGES
        defaults = self._to_suit_the_base() | to_suit_the_rows
        return Tuning.parse(defaults | setup.settings.tuning, "`tuning`")

    def _to_suit_the_base(self) -> dict[str, float]:
        """A gate follows single rows only as closely as the base does."""
        manifest = self._own.manifest
        if manifest.learner == "blend":
            return ON_NOISE if self._sample.is_noisy else {}
        # A base of one class has no trees, whatever its learner. A user's model shows them by its ONNX operators.
        of_trees = manifest.learner in ("forest", "boosting") or b"TreeEnsemble" in self._briefing.parts[manifest.base]
        return {} if of_trees else BLURRED

    def _content(self, gate: Gate) -> bytes:
        """A gate on embeddings is wide, and every version goes to every party. Half precision is enough for it."""
        return gate.to_bytes(half=self._briefing.setup.schema.encoder is not None)

    @cached_property
    def _plain_scorer(self) -> Scorer:
        return self._briefing.scorer(self._sample.data.rows)

    # The own rows, as if they were new.

    @cached_property
    def _all_rows(self) -> AsIfNew:
        return AsIfNew(self._briefing, self._sample, np.ones(len(self._check), bool))

    @cached_property
    def _counted_rows(self) -> AsIfNew:
        counted = self._check & self._briefing.may_leave[self._sample.indices]
        # Where none may be counted, `CheckRows` gives no sums.
        return AsIfNew(self._briefing, self._sample, counted if counted.any() else self._check)

    def _take_memory_out(self, base: str, lessons: int) -> None:
        """Of an own base that has learned that many examples."""
        if base not in self._all_rows.bases:
            taught = self._taught(lessons) if lessons else None
            unseen = (np.arange(len(self._check)), taught[1]) if taught else self._sample.unseen
            for rows in (self._counted_rows, self._all_rows):
                rows.add(base, *unseen)

    def _take_trees_memory_out(self) -> None:
        gate = self._own.gate
        if gate and gate.trees and self._tuning.tree_refit and gate.trees not in self._all_rows.bases:
            trees = self._trees(self._peers.in_order())
            if trees:
                for rows in (self._counted_rows, self._all_rows):
                    rows.add(gate.trees, trees.places, trees.unseen, "embedding")

    @cached_property
    def _roles(self) -> tuple[Sender, CheckRows]:
        given = self._briefing, self._tuning, self._sample
        return Sender(*given, self._all_rows.scorer, self._check), CheckRows(
            *given, self._counted_rows, bool(self._check.all())
        )

    def _as_if_new(self, models: Models) -> tuple[Sender, CheckRows]:
        for model in models:
            if model.manifest.party == self._briefing.name:
                self._take_memory_out(model.manifest.base, model.manifest.lessons)
        self._take_trees_memory_out()
        check_rows = self._roles[1].scorer
        if self._own.joint and check_rows.joint_in_place is None:
            check_rows.joint_in_place = self._briefing.memory.joint_trial()
        return self._roles

    def joint_plan(self, models: Models) -> JointPlan | None:
        briefing, check = self._briefing, self._as_if_new(models)[1]
        found = material(briefing, self._tuning, self._peers, models, self._sample, self._all_rows.scorer, check)
        return plan(briefing, found)

    def scorer_as_if_new(self) -> Scorer:
        self._as_if_new([self._own])
        return self._all_rows.scorer

    # Making the gate.

    def _space(self, models: Models) -> Space | None:
        return choose_space(self._briefing, self._tuning, self._peers, models, self._sample.data.y)

    def _trainer(self, models: Models) -> Trainer | None:
        """None where this party can have no gate. Its base then has the same say everywhere."""
        briefing = self._briefing
        inputs = [(model.manifest.sketch or model.manifest.base, model.manifest.summary) for model in models]
        if self._trainer_for[0] != inputs:
            enough = len(np.unique(briefing.local.keys)) >= briefing.setup.settings.policy.min_summary_rows
            trainer = None
            if enough and (space := self._space(models)):
                summaries = summarising.of_peers(briefing, self._peers, models, space.sources)
                trainer = Trainer(
                    briefing, self._tuning, space, self._sample, self._plain_scorer, self._used, summaries
                )
            self._trainer_for, self._fitted_trees = (inputs, trainer), None
        return self._trainer_for[1]

    def _trees(self, models: Models) -> Trees | None:
        """The same again after a restart."""
        if (trainer := self._trainer(models)) and self._fitted_trees is None:
            space, scorer, rng = trainer.space, self._plain_scorer, self._briefing.secret_rng("trees")
            self._fitted_trees = space.trees(scorer.features(space.sources), self._check, scorer, rng)
        return self._fitted_trees

    def _sketch(self, task: Task, models: Models) -> NewVersion:
        briefing, fields = self._briefing, {"rows": len(self._briefing.local.training)}
        if not needs_sketches(briefing.setup.schema, models) or briefing.setup.settings.policy.epsilon:
            return NewVersion(fields)
        rows = briefing.secret_rng("sketch").permutation(briefing.for_statistics)[:_SKETCHED_ROWS]
        policy, classes = briefing.setup.settings.policy, briefing.setup.reserved
        sketch = Sketch.of(briefing.local.training.rows[rows], policy, self._tuning.levels, classes)
        return NewVersion(fields | {"sketch": sketch.digest}, [sketch.to_bytes()])

    def _summarise(self, task: Task, models: Models) -> NewVersion | None:
        space = self._space(models)
        return summarising.summary_version(self._briefing, self._own, space.sources) if space else None

    def _adapt(self, models: Models) -> NewVersion | None:
        """A run from the first release loses its head here. The examples that the head had learned are learned anew."""
        if not self._own.manifest.rows:  # the first release's scheduler gave this task, and the sketches are to come
            return None
        fields = NO_PROPOSAL | {"head": "", "gate": "", "mixing": self._tuning.first_weights, "offsets": ()}
        if (trainer := self._trainer(models)) is None:
            return NewVersion(fields)
        trees = self._trees(models)
        gate, learned = trainer.first_gate(digest(trees.base) if trees else ""), self._learned()
        if len(learned) >= self._briefing.setup.settings.publish_every:
            gate = trainer.mended(gate, self._briefing.labelled(learned), self._briefing.secret_rng("relearn"))
        content = self._content(gate)
        bases = [*self._briefing.parts.made_among(gate.bases), *([trees.base] if trees else [])]
        return NewVersion(fields | {"gate": digest(content)}, [content, *bases])

    def refit(self, models: Models) -> NewVersion | None:
        """A new gate, under the weights that the parties have fitted together."""
        fitted = self._own.manifest.model_dump(include={"mixing", "offsets"})
        new = self._adapt(models) if fitted["mixing"] else None
        return new and replace(new, fields=new.fields | fitted)

    # Mending it.

    def _propose(self, task: Task, models: Models) -> NewVersion | None:
        """Examples are learned several at a time, so that no version differs from another by one row's doing."""
        briefing, least = self._briefing, self._briefing.setup.settings.publish_every
        examples = briefing.memory.examples()
        new = [held.example.exchange for held in examples if not held.learned]
        # The budget's last examples would be too few for a version of their own, so this one waits for them.
        if len(new) < least or (task.kind is TaskKind.LEARN and 0 < task.budget_left < least):
            return None
        proposal = self._proposal(task, models, examples)
        return proposal and replace(proposal, learned=new)

    def _proposal(self, task: Task, models: Models, examples: Sequence[HeldExample]) -> NewVersion | None:
        """What the own model becomes by those examples. It is the same every time."""
        briefing, gate, trainer = self._briefing, self._own.gate, self._trainer(models)
        if gate is None or trainer is None or not trainer.can_mend(gate):
            return None
        rng = briefing.secret_rng("proposal", len(examples))
        content = self._content(trainer.mended(gate, briefing.labelled(examples), rng))
        if briefing.setup.settings.calibration:  # what a user's own calibration makes is theirs to judge
            return NewVersion({"gate": digest(content)}, [content])
        may_retrain = isinstance(trainer.space, Columns) and task.revision >= revisions.EARNED_EXAMPLES
        if may_retrain and (taught := self._taught_base(len(examples))):
            fields = {"proposal": digest(content), "proposed_base": taught.fields["base"]}
            return NewVersion(fields, [content, *taught.parts])
        return NewVersion({"proposal": digest(content)}, [content])

    def _can_repeat_proposal(self, task: Task, models: Models) -> bool:
        """A stored run may hold one that learned the examples themselves, and so shows them."""
        learned = self._learned()
        again = self._proposal(task, models, learned) if learned else None
        return again is not None and again.fields.get("proposal") == self._own.manifest.proposal

    def _learned(self) -> list[HeldExample]:
        return [held for held in self._briefing.memory.examples() if held.learned]

    def _taught(self, lessons: int) -> tuple[Learner, Array] | None:
        """The own model after the first so many examples, and its scores for the sample as if that were new."""
        if self._last_taught[0] != lessons:
            examples = self._briefing.memory.examples()[:lessons]
            self._last_taught = lessons, self._sample.taught(self._briefing.labelled(examples)) if examples else None
        return self._last_taught[1]

    def _taught_base(self, lessons: int) -> NewVersion | None:
        taught = self._taught(lessons)
        return self._first_base(taught[0], embed=True) if taught else None

    def _with_proposal(self, manifest: Manifest) -> Manifest:
        """The version that it would become. Only its owner knows how many examples a proposed base has learned."""
        if not manifest.proposed_base:
            return manifest.but(gate=manifest.proposal)
        lessons = len(self._learned()) if manifest.party == self._briefing.name else 0
        return manifest.but(gate=manifest.proposal, base=manifest.proposed_base, lessons=lessons)

    def _adopt(self, task: Task, models: Models) -> NewVersion | None:
        if not self._own.manifest.proposal:
            return None
        verdict = Verdict.of(task.totals[-1].sums if task.totals else ())
        if not verdict.helps or not self._can_repeat_proposal(task, models):
            return NewVersion(NO_PROPOSAL)
        kept = self._with_proposal(self._own.manifest)
        gate = Gate.from_bytes(self._briefing.parts[kept.gate], len(kept.classes))
        content = self._content(gate.shifted(verdict.shift, len(kept.classes)))
        fields = NO_PROPOSAL | kept.model_dump(include={"base", "lessons"}) | {"gate": digest(content)}
        return NewVersion(fields, [content])

    # Fitting the weights, and judging proposals.

    def _weights(self, task: Task, models: Models) -> tuple[Array, Array]:
        tuning = self._tuning
        if has_a_lone_class(models):  # the plain mean would drown it
            tuning = tuning.but(plain_pull=0)
        return checking.fitted_weights([totals.sums for totals in task.totals], tuning, task.revision)

    def _weigh(self, task: Task, models: Models) -> tuple[float, ...]:
        return self._as_if_new(models)[1].weighing_sums(models, self._weights(task, models)[1])

    def _mix(self, task: Task, models: Models) -> NewVersion:
        weights = self._weights(task, models)[0]
        fields: dict[str, object] = {"mixing": tuple(weights.tolist())}
        if task.revision >= revisions.EARNED_EXAMPLES:
            fields |= {"offsets": self._offsets(weights), "batch": self._briefing.setup.settings.publish_every}
        return NewVersion(fields)

    def _offsets(self, weights: Array) -> tuple[float, ...]:
        """Scores that are raised to a power above 1 would make a rare class rarer still."""
        places = self._sample.unseen[0]
        if not len(places) or self._briefing.setup.reserved == 1:
            return ()
        base, network, *_ = self.scorer_as_if_new().evidence(self._own)
        y = self._briefing.local.targets[self._sample.data.y[places]]
        logs = (weights[0] * base + weights[1] * network)[places]
        return tuple(class_offsets(logs, y, self._sample.row_weights(places)).clip(-20, 20).round(2).tolist())

    def _judge(self, task: Task, models: Models) -> tuple[float, ...]:
        proposed = [self._as_proposed(model) for model in models]
        shifts = SHIFTS if task.revision >= revisions.EARNED_EXAMPLES else SHIFTS[:1]
        pairs = list(zip(models, proposed, strict=True))
        tried = [[new if new is old else _shifted(new, shift) for old, new in pairs] for shift in shifts]
        return self._as_if_new(models)[1].verdict(models, tried)

    def _as_proposed(self, model: Published) -> Published:
        """As it is, if it has no proposal or that cannot be had."""
        party, gate = model.manifest.party, model.gate
        is_present = any(member.present for member in self._peers.members if member.name == party)
        if not (gate and model.manifest.proposal and is_present):
            return model
        manifest = self._with_proposal(model.manifest)
        try:
            self._peers.fetch(party, manifest.base)
            mended = Gate.from_bytes(self._peers.fetch(party, manifest.gate), len(manifest.classes))
            gate = replace(gate, layers=mended.layers) if mended.sources == gate.sources else gate
            self._as_if_new([proposed := replace(model, manifest=manifest, gate=gate)])[1].try_out(proposed)
        except (Refused, Unreachable) as error:
            if isinstance(error, BadBase) and error.base not in (model.manifest.proposal, model.manifest.proposed_base):
                raise
            logs.warning("proposal not taken", party=party, reason=str(error))
            return model
        return proposed

    # Choosing examples.

    def _appraise(self, task: Task, models: Models) -> tuple[float, ...]:
        sender, check_rows = self._as_if_new(models)
        return check_rows.appraisal(sender.mendable(models))

    def choose(self, task: Task, models: Models, allowance: Allowance) -> Choice | Outcome:
        return self._as_if_new(models)[0].choose(task, models, allowance)


def _shifted(model: Published, by: float) -> Published:
    assert model.gate
    gate = model.gate.shifted(by, len(model.manifest.classes))
    return replace(model, manifest=model.manifest.but(gate=digest(gate.to_bytes())), gate=gate)
