"""What a strategy is given, and what it answers. A strategy decides; the party stores and sends."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hmr_common.errors import InputError
from hmr_common.margin import Margins
from hmr_common.model.parts import Published
from hmr_common.model.scoring import Scorer
from hmr_common.protocol.messages import Offer, Outcome, Task
from hmr_common.protocol.tasks import TaskKind
from hmr_common.records import digest
from hmr_common.rows import Array, Rows
from hmr_party.joint.rounds import Offers
from hmr_party.joint.shares import Steps
from hmr_party.learners.base import Learner
from hmr_party.learners.raw import RawColumns
from hmr_party.models.export import Base, export_base, order_notes, reading_notes
from hmr_party.plugins import Violations
from hmr_party.plugins.user_code import blaming, load_object
from hmr_party.state.entries import Entry
from hmr_party.state.stores import Choice
from hmr_party.strategies.briefing import Briefing, Peers
from hmr_party.strategies.sample import AsIfNew, Sample

_OF_THE_BASE = {
    "learner",
    "base",
    "lessons",
    "agreement",
    "class_weights",
    "embedding_width",
    "embedding_names",
    "embedding_spread",
}


def choice_at(place: int, index: int, margins: Margins, parties: Sequence[str], to: Sequence[int]) -> Choice:
    """The training row `index`, whose margin is at `place`, for the parties numbered in `to`."""
    return Choice(
        index=int(index),
        receivers=tuple(parties[party] for party in to),
        rho=float(margins.rho[place]),
        i_plus=parties[margins.i_plus[place]],
        i_minus=parties[margins.i_minus[place]],
        y_minus=int(margins.y_minus[place]),
    )


@dataclass(frozen=True)
class Allowance:
    """For some training rows, as rows x parties: who has each already, and who may get it."""

    already_has: Callable[[Array], Array]
    permits: Callable[[Array], Array]
    may_repair: bool
    pending: Sequence[tuple[int, str]] = ()  # rows sent, and to whom, since that receiver last published
    room: int = 0  # how many rows may leave that never have. With 0, `permits` alone says
    only: Array | None = None  # search these rows and no others


@dataclass(frozen=True)
class NewVersion:
    """A new version: changes to the manifest, and the parts that they name."""

    fields: dict[str, Any]
    parts: Sequence[bytes] = ()
    learned: Sequence[str] = ()
    checkpoint: bytes = b""
    holds_rows: bool = False
    notes: Sequence[str] = ()
    entries: Sequence[Entry] = ()  # for the log

    @staticmethod
    def of(base: Base) -> "NewVersion":
        fields = base.fields | {"base": digest(base.content)}
        return NewVersion(fields, [base.content], holds_rows=base.holds_rows, notes=base.notes)

    def logging(self, entry: Entry) -> "NewVersion":
        return replace(self, entries=[*self.entries, entry])


@dataclass(frozen=True)
class Step:
    """One task of a strategy. Both functions are given the task and all the parties' models."""

    version: Callable[[Task, Sequence[Published]], NewVersion | None] = lambda task, models: None  # to publish
    sums: Callable[[Task, Sequence[Published]], tuple[float, ...]] = lambda task, models: ()  # for the scheduler to add
    rests_on_peers: bool = False  # its version must be made again by `refit` if a peer's model was missing


@dataclass(frozen=True)
class JointPlan:
    """A party's part in the joint rounds. The steps are given every party's offer, and may end in a new version."""

    offer: Offer
    steps: Callable[[Offers], Steps[NewVersion | None]]


class Strategy(ABC):
    """One party's side of a method: what it exports, which rows it offers, and how it learns from examples.

    A strategy stores and sends nothing. It returns a `Choice` or a `NewVersion`, and the party acts on that.
    It may cache, but must give the same answers after a restart. Its module calls it `STRATEGY`.
    """

    def __init__(self, briefing: Briefing, sample: Sample, peers: Peers) -> None:
        self._briefing, self._sample, self._peers = briefing, sample, peers

    @abstractmethod
    def first_version(self) -> NewVersion:
        """Train on the party's own rows."""

    def kept_version(self) -> NewVersion | None:
        """In an update, a first version with the last run's base, where that can stay."""
        inherited = self._briefing.memory.inherited()
        if inherited is None:
            return None
        return NewVersion(inherited.manifest.model_dump(include=_OF_THE_BASE), holds_rows=inherited.holds_rows)

    @abstractmethod
    def steps(self) -> Mapping[TaskKind, Step]:
        """What to do in each task that its `Outline` names, other than `turn` and `measure`."""

    @abstractmethod
    def choose(self, task: Task, models: Sequence[Published], allowance: Allowance) -> Choice | Outcome:
        """A row to send in this turn, or the reason that there is none."""

    def repair(self, task: Task) -> NewVersion | None:
        """After a choice with no receiver. It retrains on all the party's rows, so that no single one drives it."""
        return None

    def refit(self, models: Sequence[Published]) -> NewVersion | None:
        """Make again whatever a step made from the peers' models, now that other ones are at hand."""
        return None

    def joint_plan(self, models: Sequence[Published]) -> JointPlan | None:
        """If its `Outline` allows a joint model. None if these parties' data does not."""
        return None

    def scorer_as_if_new(self) -> Scorer:
        """For the sample, with the own base's memory of those rows taken out, as far as it can be."""
        rows = AsIfNew(self._briefing, self._sample, np.ones(len(self._sample.indices), bool))
        rows.add(self._peers.models[self._briefing.name].manifest.base, *self._sample.unseen)
        return rows.scorer

    def _first_base(self, learner: Learner, embed: bool, everything: Rows | None = None) -> NewVersion:
        """`everything` is what it learned from, if that is more than the party's own rows."""
        local = self._briefing.local
        everything = everything or local.training.rows
        with blaming("scoring with the model failed"):
            base = export_base(learner, local.own, everything, embed, self._briefing.training_rng("export"))
            new = replace(
                NewVersion.of(base),
                notes=[*order_notes(learner, local.own), *reading_notes(learner, base), *base.notes],
            )
        if self._briefing.setup.settings.class_weight:
            weights = _balancing(local.own.y, self._briefing)
            new = replace(new, fields=new.fields | {"class_weights": weights})
        kept_home = int((~self._briefing.may_leave).sum())
        if kept_home and isinstance(learner.view, RawColumns) and new.fields["agreement"] is None:
            exposure = (
                f"your model is published with its own preprocessing. Any mean or spread in that may rest on the "
                f"{kept_home} training row(s) that the policy keeps home; a built-in model's do not"
            )
            new = replace(new, notes=[*new.notes, exposure])
        if learner.pretrained and len(local.held_back):
            flattery = "the model came trained, perhaps on the rows now held back, which would flatter it"
            return replace(new, notes=[flattery, *new.notes])
        return new


def _balancing(y: Array, briefing: Briefing) -> tuple[float, ...]:
    """The weights that give every own class the same total. They are published, so they are kept coarse."""
    counts = np.bincount(y, minlength=briefing.setup.reserved).clip(briefing.setup.settings.policy.min_summary_rows)
    half_octaves = np.rint(2 * np.log2(counts.mean() / counts)).clip(-20, 20)
    return tuple((2 ** (half_octaves / 2)).round(4).tolist())


def strategy_named(name: str) -> type[Strategy]:
    found: type[Strategy] = importlib.import_module(f"{__package__}.{name}").STRATEGY
    return found


def ask_rule(
    briefing: Briefing, task: Task, indices: Array, margins: Margins, places: Array, parties: Sequence[str]
) -> int | None:
    """Let the user's selection rule pick among `places`, which index `indices` and `margins`."""
    spec, data, schema = (
        briefing.setup.settings.selection or "",
        briefing.local.training[indices[places]],
        briefing.setup.schema,
    )
    classes, names = np.array(schema.classes, object), np.array(parties, object)
    plus, minus, wrong = (
        names[margins.i_plus[places]],
        names[margins.i_minus[places]],
        classes[margins.y_minus[places]],
    )
    violations = Violations(
        data.rows.inputs, classes[data.y], margins.rho[places], plus, minus, wrong, briefing.rng(task.number)
    )
    with blaming(f"the selection rule {spec} failed"):
        picked = load_object(spec)(violations)
    if picked is not None and (not isinstance(picked, int | np.integer) or not 0 <= picked < len(places)):
        raise InputError(f"the selection rule must return None or a position below {len(places)}, not {picked!r}")
    return None if picked is None else int(places[picked])
