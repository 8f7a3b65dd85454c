"""Strategy `tuned` at one party: a frozen base, a gate that says where it has a say, and examples that mend the gate.

sketch      Publish how each column is spread.
summarise   If the run has summaries, publish statistics of each class.
adapt       Publish a gate.
weigh       Give sums, from which all the parties fit how much each kind of evidence counts. This is repeated.
mix         Publish those weights.
turn        Offer a violation to the party that is to blame for it.
learn       With enough new examples, propose a mended gate.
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
from hmr_common.model.parts import Published
from hmr_common.model.scoring import Scorer, class_numbers
from hmr_common.protocol.messages import Outcome, Task
from hmr_common.protocol.tasks import TaskKind
from hmr_common.protocol.verdict import Verdict
from hmr_common.records import digest
from hmr_common.rows import Array
from hmr_party.state.stores import Choice
from hmr_party.strategies.base import Allowance, NewVersion, Step, Strategy, ask_rule, choice_at
from hmr_party.strategies.briefing import Briefing, Peers
from hmr_party.strategies.sample import Sample
from hmr_party.strategies.tuned import checking, selection, summarising
from hmr_party.strategies.tuned.checking import CheckRows
from hmr_party.strategies.tuned.network import Geometry
from hmr_party.strategies.tuned.sketch import Sketch
from hmr_party.strategies.tuned.space_choice import choose_space, needs_embedding, needs_sketches
from hmr_party.strategies.tuned.spaces import Space, Trees
from hmr_party.strategies.tuned.trainer import Trainer
from hmr_party.strategies.tuned.tuning import BLURRED, ON_VECTORS, Tuning

Models = Sequence[Published]
_SKETCHED_ROWS = 50_000


class Tuned(Strategy):
    """The base never changes. A gate changes only after the parties' check rows have shown that the change helps."""

    def __init__(self, briefing: Briefing, sample: Sample, peers: Peers) -> None:
        super().__init__(briefing, sample, peers)
        self._check, self._used = checking.split(
            briefing, Tuning.parse(briefing.setup.settings.tuning, "`tuning`"), sample
        )
        self._trainer_for: tuple[object, Trainer | None] = None, None
        self._fitted_trees: Trees | None = None
        self._scorers: tuple[str, Scorer, CheckRows] | None = None  # and the trees that they are for
        self._neighbourhoods: selection.Neighbourhoods | None = None

    def first_version(self) -> NewVersion:
        return self._first_base(self._sample.trained_learner(), embed=needs_embedding(self._briefing.setup.schema))

    def steps(self) -> Mapping[TaskKind, Step]:
        return {
            TaskKind.SKETCH: Step(self._sketch),
            TaskKind.SUMMARISE: Step(self._summarise),
            TaskKind.ADAPT: Step(lambda task, models: self._adapt(models), rests_on_peers=True),
            TaskKind.WEIGH: Step(sums=self._weigh),
            TaskKind.MIX: Step(self._mix),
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
        manifest = self._own.manifest
        # A base of one class has no trees, whatever its learner. A user's model shows them by its ONNX operators.
        of_trees = manifest.learner in ("forest", "boosting") or b"TreeEnsemble" in self._briefing.parts[manifest.base]
        setup = self._briefing.setup
        defaults = ({} if of_trees else BLURRED) | (ON_VECTORS if setup.schema.encoder else {})
        return Tuning.parse(defaults | setup.settings.tuning, "`tuning`")

    def _content(self, gate: Gate) -> bytes:
        """A gate on embeddings is wide, and every version goes to every party. Half precision is enough for it."""
        return gate.to_bytes(half=self._briefing.setup.schema.encoder is not None)

    @cached_property
    def _plain_scorer(self) -> Scorer:
        return self._briefing.scorer(self._sample.data.rows)

    def _as_if_new(self, models: Models) -> tuple[Scorer, CheckRows]:
        """The sample's scorer and the check rows, with the own model's memory of the rows taken out."""
        briefing, sample, own = self._briefing, self._sample, self._own
        in_use = own.gate.trees if own.gate else ""
        if self._scorers is None or self._scorers[0] != in_use:
            trees = self._trees(models) if in_use else None
            counted = self._check & briefing.may_leave[sample.indices]
            counted = counted if counted.any() else self._check  # `CheckRows` then gives no sums
            everything, check = (
                checking.scorer_as_if_new(briefing, sample, rows, own, trees)
                for rows in (np.ones(len(self._check), bool), counted)
            )
            check_rows = CheckRows(briefing, self._tuning, sample, counted, check)
            self._scorers = in_use, everything, check_rows
        return self._scorers[1:]

    # Making the gate.

    def _space(self, models: Models) -> Space | None:
        return choose_space(self._briefing, self._tuning, self._peers, models, self._sample.data.y)

    def _trainer(self, models: Models) -> Trainer | None:
        """None where this party can have no gate. Its base then has the same say everywhere."""
        briefing = self._briefing
        inputs = [(model.manifest.base, model.manifest.sketch, model.manifest.summary) for model in models]
        if self._trainer_for[0] != inputs:
            enough = len(np.unique(briefing.local.keys)) >= briefing.setup.settings.policy.min_summary_rows
            trainer = None
            if enough and (space := self._space(models)):
                summaries = summarising.of_peers(briefing, self._peers, models, space.sources)
                trainer = Trainer(
                    briefing, self._tuning, space, self._sample, self._plain_scorer, self._used, summaries
                )
            self._trainer_for, self._fitted_trees, self._neighbourhoods = (inputs, trainer), None, None
        return self._trainer_for[1]

    def _trees(self, models: Models) -> Trees | None:
        """The same again after a restart."""
        if (trainer := self._trainer(models)) and self._fitted_trees is None:
            space, scorer, rng = trainer.space, self._plain_scorer, self._briefing.secret_rng("trees")
            self._fitted_trees = space.trees(scorer.joint(space.sources), self._check, scorer, rng)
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
        fields = {"head": "", "gate": "", "proposal": "", "mixing": self._tuning.first_weights}
        if (trainer := self._trainer(models)) is None:
            return NewVersion(fields)
        trees = self._trees(models)
        gate = trainer.first_gate(digest(trees.base) if trees else "")
        learned = [held for held in self._briefing.memory.examples() if held.learned]
        if len(learned) >= self._briefing.setup.settings.publish_every:
            gate = trainer.mended(gate, self._briefing.labelled(learned), self._briefing.secret_rng("relearn"))
        content = self._content(gate)
        bases = [*self._briefing.parts.made_among(gate.bases), *([trees.base] if trees else [])]
        return NewVersion(fields | {"gate": digest(content)}, [content, *bases])

    def refit(self, models: Models) -> NewVersion | None:
        """A new gate, under the weights that the parties have fitted together."""
        mixing = self._own.manifest.mixing
        new = self._adapt(models) if mixing else None
        return new and replace(new, fields=new.fields | {"mixing": mixing})

    # Mending it.

    def _propose(self, task: Task, models: Models) -> NewVersion | None:
        """Examples are learned several at a time, so that no version differs from another by one row's doing."""
        briefing, gate, least = self._briefing, self._own.gate, self._briefing.setup.settings.publish_every
        examples = briefing.memory.examples()
        new = [held.example.exchange for held in examples if not held.learned]
        # The budget's last examples would be too few for a version of their own, so this one waits for them.
        if len(new) < least or (task.kind is TaskKind.LEARN and 0 < task.budget_left < least) or gate is None:
            return None
        if (trainer := self._trainer(models)) is None or not trainer.can_mend(gate):
            return None
        content = self._content(trainer.mended(gate, briefing.labelled(examples), briefing.secret_rng(task.number)))
        # What a user's own calibration makes is theirs to judge.
        return NewVersion(
            {"gate" if briefing.setup.settings.calibration else "proposal": digest(content)}, [content], new
        )

    def _adopt(self, task: Task, models: Models) -> NewVersion | None:
        if not (proposal := self._own.manifest.proposal):
            return None
        helps = bool(task.totals) and Verdict.of(task.totals[-1].sums).helps
        return NewVersion({"proposal": ""} | ({"gate": proposal} if helps else {}))

    # Fitting the weights, and judging proposals.

    def _weights(self, task: Task) -> tuple[Array, Array]:
        return checking.fitted_weights([totals.sums for totals in task.totals], self._tuning)

    def _weigh(self, task: Task, models: Models) -> tuple[float, ...]:
        return self._as_if_new(models)[1].weighing_sums(models, self._weights(task)[1])

    def _mix(self, task: Task, models: Models) -> NewVersion:
        return NewVersion({"mixing": tuple(self._weights(task)[0].tolist())})

    def _judge(self, task: Task, models: Models) -> tuple[float, ...]:
        return self._as_if_new(models)[1].verdict(models, self._as_proposed(models))

    def _as_proposed(self, models: Models) -> Models:
        present = {member.name for member in self._peers.members if member.present}
        proposed = []
        for model in models:
            manifest = model.manifest
            if model.gate and manifest.proposal and manifest.party in present:
                try:
                    gate = Gate.from_bytes(self._peers.fetch(manifest.party, manifest.proposal), len(manifest.classes))
                except (Refused, Unreachable) as error:
                    logs.warning("proposal not taken", party=manifest.party, reason=str(error))
                else:
                    gate = replace(model.gate, layers=gate.layers) if gate.sources == model.gate.sources else model.gate
                    model = Published(manifest.but(gate=manifest.proposal), gate=gate)
            proposed.append(model)
        return proposed

    # Choosing examples.

    def choose(self, task: Task, models: Models, allowance: Allowance) -> Choice | Outcome:
        briefing, sample, scorer = self._briefing, self._sample, self._as_if_new(models)[0]
        parties = [model.manifest.party for model in models]
        margins, me = scorer.margins(models, sample.data.y), parties.index(briefing.name)
        if not margins.violated.any():
            return "no_violations"
        can_learn = np.array([model.gate is not None for model in models]) & (np.arange(len(models)) != me)
        blamed = np.where(margins.violated & can_learn[margins.i_minus], margins.i_minus, -1)
        each = np.arange(len(blamed))
        wanted = (blamed >= 0) & ~allowance.already_has(sample.indices)[each, blamed]
        if not wanted.any():
            return "no_progress"
        around = self._around(models[blamed.max()])
        if not briefing.setup.settings.selection:
            right = [self._base_is_right(scorer, model) for model in models]
            wanted &= selection.worth_sending(around, blamed, right, me, self._tuning.systematic)
        allowed = wanted & allowance.permits(sample.indices)[each, blamed]
        if not allowed.any():
            return "policy" if wanted.any() else "no_progress"
        # A receiver that has part of a batch comes first: it learns nothing until the batch is whole.
        begun = np.isin(blamed, [parties.index(to) for _, to in allowance.pending if to in parties])
        allowed &= begun if (allowed & begun).any() else True
        if briefing.setup.settings.selection:
            place = ask_rule(briefing, task, sample.indices, margins, np.flatnonzero(allowed), parties)
            if place is None:
                return "no_progress"
        else:
            sent = np.flatnonzero(np.isin(sample.indices, [row for row, _ in allowance.pending]))
            place = selection.most_useful(around, allowed, blamed, sent, briefing.rng("choose", task.number))
        return choice_at(place, sample.indices[place], margins, parties, [blamed[place]])

    def _base_is_right(self, scorer: Scorer, model: Published) -> Array:
        picked = scorer.outputs(model.manifest.base).scores.argmax(axis=1)
        return np.asarray(class_numbers(self._briefing.setup.schema, model.manifest)[picked] == self._sample.data.y)

    def _around(self, gated: Published) -> selection.Neighbourhoods:
        """In the space that the gates work in."""
        if self._neighbourhoods is None:
            assert gated.gate
            joint, y = self._plain_scorer.joint(gated.gate.sources), self._sample.data.y
            self._neighbourhoods = selection.Neighbourhoods(
                Geometry.whitening(joint, y)(joint), y, self._tuning.neighbours
            )
        return self._neighbourhoods
