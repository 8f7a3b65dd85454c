"""What a strategy is given, and what it answers. A strategy decides; the party stores and sends."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from hmr_common.errors import InputError
from hmr_common.margin import Margins
from hmr_common.model.parts import Published
from hmr_common.model.runtime import Runtime
from hmr_common.model.scoring import Scorer
from hmr_common.protocol import Outcome, Task
from hmr_common.rows import Array, Labelled, Rows
from hmr_common.settings import RunSettings
from hmr_party.holdings import Holdings, derive_rng
from hmr_party.learners.base import Setup
from hmr_party.plugins import Violations
from hmr_party.shelf import Shelf
from hmr_party.store import Held
from hmr_party.user_code import blaming, load_object


@dataclass(frozen=True)
class Site:
    setup: Setup
    run: RunSettings
    holdings: Holdings
    shelf: Shelf
    runtime: Runtime

    @property
    def name(self) -> str:
        return self.setup.settings.name

    def rng(self, *keys: object) -> np.random.Generator:
        return derive_rng(self.run.seed, self.name, *keys)

    def scorer(self, rows: Rows) -> Scorer:
        return Scorer(rows, self.setup.schema, self.shelf, self.runtime)

    def labelled(self, examples: Sequence[Held]) -> Labelled:
        schema = self.setup.schema
        rows = Rows.join([Rows.from_cells(held.example.cells, schema) for held in examples])
        return Labelled(rows, np.array([schema.positions[held.example.label] for held in examples]))


@dataclass(frozen=True)
class Choice:
    """A violating row, and who should get it. No receiver means a free repair."""

    index: int
    receivers: tuple[str, ...]
    rho: float
    i_plus: str
    i_minus: str
    y_minus: int
    sender_learns: bool = False

    @staticmethod
    def at(place: int, index: int, margins: Margins, parties: Sequence[str], to: Sequence[int]) -> "Choice":
        plus, minus = parties[margins.i_plus[place]], parties[margins.i_minus[place]]
        receivers = tuple(parties[party] for party in to)
        return Choice(int(index), receivers, float(margins.rho[place]), plus, minus, int(margins.y_minus[place]))


@dataclass(frozen=True)
class Limits:
    """For some training rows, as rows x parties: who has each already, and who may get it."""

    already_has: Callable[[Array], Array]
    permits: Callable[[Array], Array]
    may_repair: bool
    pending: Sequence[tuple[int, str]] = ()  # rows sent, and to whom, since that receiver last published
    only: Array | None = None  # search these rows and no others


@dataclass(frozen=True)
class Update:
    """A new version: changes to the manifest, and the parts that they name."""

    fields: dict[str, Any]
    parts: Sequence[bytes] = ()
    learned: Sequence[str] = ()
    checkpoint: bytes = b""
    holds_rows: bool = False
    notes: Sequence[str] = ()
    entries: Sequence[tuple[str, dict[str, Any]]] = ()  # for the log

    def logging(self, entry: tuple[str, dict[str, Any]]) -> "Update":
        return replace(self, entries=[*self.entries, entry])


class Strategy(Protocol):
    def choose(self, task: Task, models: Sequence[Published], limits: Limits) -> Choice | Outcome: ...

    def learn(self, task: Task, models: Sequence[Published], examples: Sequence[Held]) -> Update | None:
        """Calibrate on the examples that are not yet learned, or leave them for later.

        In a turn this is a free repair, which retrains on all the party's rows so that no single one drives it.
        """


def ask_rule(
    site: Site, task: Task, indices: Array, margins: Margins, places: Array, parties: Sequence[str]
) -> int | None:
    """Let the user's selection rule pick among `places`, which index `indices` and `margins`."""
    spec, data, schema = (
        site.setup.settings.selection or "",
        site.holdings.training[indices[places]],
        site.setup.schema,
    )
    classes, names = np.array(schema.classes, object), np.array(parties, object)
    plus, minus, wrong = (
        names[margins.i_plus[places]],
        names[margins.i_minus[places]],
        classes[margins.y_minus[places]],
    )
    violations = Violations(
        data.rows.inputs, classes[data.y], margins.rho[places], plus, minus, wrong, site.rng(task.number)
    )
    with blaming(f"the selection rule {spec} failed"):
        picked = load_object(spec)(violations)
    if picked is not None and (not isinstance(picked, int | np.integer) or not 0 <= picked < len(places)):
        raise InputError(f"the selection rule must return None or a position below {len(places)}, not {picked!r}")
    return None if picked is None else int(places[picked])
