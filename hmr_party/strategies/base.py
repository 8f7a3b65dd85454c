"""What a strategy is given, and what it answers. A strategy decides; the party stores and sends."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hmr_common.errors import InputError
from hmr_common.margin import Margins
from hmr_common.model.parts import Published
from hmr_common.protocol.messages import Outcome, Report, Task
from hmr_common.records import digest
from hmr_common.rows import Array, Rows
from hmr_party.learners.base import Learner
from hmr_party.learners.raw import RawColumns
from hmr_party.models.export import Base, export_base, order_notes, reading_notes
from hmr_party.models.peer_models import PeerModels
from hmr_party.modes.ordinary.context import Context
from hmr_party.plugins import Violations
from hmr_party.plugins.user_code import blaming, load_object
from hmr_party.state.stores import Choice, HeldExample
from hmr_party.strategies.sample import Sample

_OF_THE_BASE = {
    "learner",
    "base",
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
    entries: Sequence[tuple[str, dict[str, Any]]] = ()  # for the log

    @staticmethod
    def of(base: Base) -> "NewVersion":
        fields = base.fields | {"base": digest(base.content)}
        return NewVersion(fields, [base.content], holds_rows=base.holds_rows, notes=base.notes)

    def logging(self, entry: tuple[str, dict[str, Any]]) -> "NewVersion":
        return replace(self, entries=[*self.entries, entry])


class Strategy(ABC):
    """One party's side of a method: what it exports, which rows it offers, and how it learns from examples.

    A strategy stores and sends nothing. It returns a `Choice` or an `NewVersion`, and the party acts on that. It may
    cache, but must give the same answers after a restart. Its module calls it `STRATEGY`.
    """

    def __init__(self, context: Context, sample: Sample, peers: PeerModels) -> None:
        self._context, self._sample, self._peers = context, sample, peers

    @abstractmethod
    def first_version(self) -> NewVersion:
        """Train on the party's own rows."""

    def kept_version(self) -> NewVersion | None:
        """In an update, a first version with the last run's base, where that can stay."""
        context = self._context
        if context.kept is None or (earlier := context.store.earlier) is None:
            return None
        holds_rows = bool(context.log.entries("rows in model", earlier.run_id))
        return NewVersion(context.kept.model_dump(include=_OF_THE_BASE), holds_rows=holds_rows)

    @abstractmethod
    def choose(self, task: Task, models: Sequence[Published], allowance: Allowance) -> Choice | Outcome:
        """A row to send in this turn, or the reason that there is none."""

    @abstractmethod
    def learn(self, task: Task, models: Sequence[Published], examples: Sequence[HeldExample]) -> NewVersion | None:
        """The next version, if any, in any task between the first measurement and the end.

        In a turn this is a free repair, which retrains on all the party's rows so that no single one drives it.
        """

    def refit(self, models: Sequence[Published], examples: Sequence[HeldExample]) -> NewVersion | None:
        """Make again whatever was made from the peers' models, now that other ones are at hand."""
        return None

    def report(self, task: Task, models: Sequence[Published], own: Published) -> Report:
        """What to tell the scheduler after `learn`. `own` is the party's model as it is now."""
        return Report(task=task.number)

    def _first_base(self, learner: Learner, embed: bool, everything: Rows | None = None) -> NewVersion:
        """`everything` is what it learned from, if that is more than the party's own rows."""
        local = self._context.local
        everything = everything or local.training.rows
        with blaming("scoring with the model failed"):
            base = export_base(learner, local.own, everything, embed, self._context.training_rng("export"))
            update = replace(
                NewVersion.of(base),
                notes=[*order_notes(learner, local.own), *reading_notes(learner, base), *base.notes],
            )
        if self._context.setup.settings.class_weight:
            weights = _balancing(local.own.y, self._context)
            update = replace(update, fields=update.fields | {"class_weights": weights})
        kept_home = int((~self._context.permissions.may_leave).sum())
        if kept_home and isinstance(learner.view, RawColumns) and update.fields["agreement"] is None:
            exposure = (
                f"your model is published with its own preprocessing. Any mean or spread in that may rest on the "
                f"{kept_home} training row(s) that the policy keeps home; a built-in model's do not"
            )
            update = replace(update, notes=[*update.notes, exposure])
        if learner.pretrained and len(local.held_back):
            flattery = "the model came trained, perhaps on the rows now held back, which would flatter it"
            return replace(update, notes=[flattery, *update.notes])
        return update


def _balancing(y: Array, context: Context) -> tuple[float, ...]:
    """The weights that give every own class the same total. They are published, so they are kept coarse."""
    counts = np.bincount(y, minlength=context.setup.reserved).clip(context.setup.settings.policy.min_summary_rows)
    half_octaves = np.rint(2 * np.log2(counts.mean() / counts)).clip(-20, 20)
    return tuple((2 ** (half_octaves / 2)).round(4).tolist())


def strategy_named(name: str) -> type[Strategy]:
    found: type[Strategy] = importlib.import_module(f"{__package__}.{name}").STRATEGY
    return found


def ask_rule(
    context: Context, task: Task, indices: Array, margins: Margins, places: Array, parties: Sequence[str]
) -> int | None:
    """Let the user's selection rule pick among `places`, which index `indices` and `margins`."""
    spec, data, schema = (
        context.setup.settings.selection or "",
        context.local.training[indices[places]],
        context.setup.schema,
    )
    classes, names = np.array(schema.classes, object), np.array(parties, object)
    plus, minus, wrong = (
        names[margins.i_plus[places]],
        names[margins.i_minus[places]],
        classes[margins.y_minus[places]],
    )
    violations = Violations(
        data.rows.inputs, classes[data.y], margins.rho[places], plus, minus, wrong, context.rng(task.number)
    )
    with blaming(f"the selection rule {spec} failed"):
        picked = load_object(spec)(violations)
    if picked is not None and (not isinstance(picked, int | np.integer) or not 0 <= picked < len(places)):
        raise InputError(f"the selection rule must return None or a position below {len(places)}, not {picked!r}")
    return None if picked is None else int(places[picked])
