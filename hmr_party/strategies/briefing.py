"""All that a strategy may know of its party and its run. Nothing here can store, log, send or change a policy."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np

from hmr_common.agreement.artefacts import Artefact
from hmr_common.graphs.runtime import Parts, Runtime
from hmr_common.model.joint import Joint
from hmr_common.model.parts import Manifest, Published
from hmr_common.model.scoring import Scorer
from hmr_common.protocol.messages import Member
from hmr_common.protocol.run_settings import RunSettings
from hmr_common.records import digest
from hmr_common.rows import Array, Labelled, Rows
from hmr_party.learners.base import Learner, Setup
from hmr_party.learners.catalogue import is_costly
from hmr_party.rows.local_data import LocalData, derive_rng
from hmr_party.state.stores import HeldExample

T = TypeVar("T")


@dataclass(frozen=True)
class Inherited:
    """In an update, the last run's version, whose base the same settings would train again from the same rows."""

    manifest: Manifest
    holds_rows: bool
    checkpoint: bytes
    lessons_are_intact: bool  # no example that it learned from has been erased since


class Memory(Protocol):
    """What the party has stored, as it is now."""

    def examples(self) -> list[HeldExample]: ...
    def artefacts(self) -> Sequence[Artefact]: ...
    def epsilon_spent(self) -> float: ...
    def inherited(self) -> Inherited | None: ...
    def had_lessons(self) -> bool:
        """In an update, whether the last run's base had learned examples."""

    def joint_trial(self) -> Joint | None:
        """The joint model as it was before it saw the check rows, if the party holds that."""

    def checkpoint(self) -> Learner:
        """The learner that the latest version was published with. It may fail in any way."""


class Peers(Protocol):
    """What the other parties have published."""

    @property
    def members(self) -> Sequence[Member]: ...
    @property
    def models(self) -> Mapping[str, Published]: ...
    def in_order(self) -> list[Published]: ...
    def fetch(self, owner: str, part: str) -> bytes: ...
    def extras(self, models: Sequence[Published], field: str, parse: Callable[[bytes], T]) -> dict[str, T]: ...


class Drafts:
    """The stored parts, and those that the strategy has made. These stay in memory until a version names them."""

    def __init__(self, stored: Parts) -> None:
        self._read = stored.__getitem__
        self._made: dict[str, bytes] = {}

    def __getitem__(self, part: str) -> bytes:
        return self._made[part] if part in self._made else self._read(part)

    def add(self, content: bytes) -> str:
        self._made[part := digest(content)] = content
        return part

    def made_among(self, parts: Sequence[str]) -> list[bytes]:
        return [self._made[part] for part in parts if part in self._made]


@dataclass(frozen=True)
class Briefing:
    setup: Setup
    run: RunSettings
    local: LocalData
    model: object  # a built-in learner's name, or the user's object
    may_leave: Array  # for each training row; a copy, which the policy does not go by
    for_statistics: Array  # the training rows that a published statistic may rest on
    parts: Drafts
    memory: Memory
    runtime: Runtime

    @property
    def name(self) -> str:
        return self.setup.settings.name

    def rng(self, *keys: object) -> np.random.Generator:
        return derive_rng(self.run.seed, self.name, *keys)

    def secret_rng(self, *keys: object) -> np.random.Generator:
        """As repeatable as `rng`, but peers, who know the seed, cannot draw the same numbers."""
        return self.rng(self.local.secret, *keys)

    def training_rng(self, *keys: object) -> np.random.Generator:
        """For a base. A network's or a stand-in's is secret: known starting weights and batches help to undo training.

        The other built-in learners, and runs that the first release began, go by the run's seed.
        """
        is_classical = isinstance(self.model, str) and not is_costly(self.model)
        return self.rng(*keys) if is_classical or not self.local.by_content else self.secret_rng(*keys)

    def scorer(self, rows: Rows) -> Scorer:
        return Scorer(rows, self.setup.schema, self.parts, self.runtime)

    def labelled(self, examples: Sequence[HeldExample]) -> Labelled:
        schema = self.setup.schema
        rows = Rows.join([self.setup.kind.from_cells(held.example.cells) for held in examples])
        return Labelled(rows, np.array([schema.positions[held.example.label] for held in examples]))
