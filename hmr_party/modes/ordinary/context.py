"""What one party has in one run, for its tasks and its strategy to work with."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hmr_common.graphs.runtime import Runtime
from hmr_common.model.parts import Manifest, Published
from hmr_common.model.scoring import Scorer
from hmr_common.rows import Labelled, Rows
from hmr_common.settings import RunSettings
from hmr_party.learners.base import Setup
from hmr_party.learners.catalogue import is_costly
from hmr_party.policy.permissions import Permissions
from hmr_party.rows.local_data import LocalData, derive_rng
from hmr_party.state.disclosure_log import DisclosureLog
from hmr_party.state.part_store import PartStore
from hmr_party.state.stores import HeldExample, RunStore


@dataclass(frozen=True)
class Context:
    setup: Setup
    run: RunSettings
    local: LocalData
    model: Any  # a built-in learner's name, or the user's object
    permissions: Permissions
    folder: Path
    store: RunStore
    log: DisclosureLog
    parts: PartStore
    runtime: Runtime
    note: Callable[[str], None]  # tells the party's operator
    kept: Manifest | None = None  # in an update, the last manifest, if its base still fits the party's rows

    @property
    def name(self) -> str:
        return self.setup.settings.name

    def rng(self, *keys: object) -> np.random.Generator:
        return derive_rng(self.run.seed, self.name, *keys)

    def secret_rng(self, *keys: object) -> np.random.Generator:
        """As repeatable as `rng`, but peers, who know the seed, cannot draw the same numbers."""
        return self.rng(self.local.secret, *keys)

    def training_rng(self, *keys: object) -> np.random.Generator:
        """For a base. A network's or a stand-in's is private: known starting weights and batches help to undo training.

        The other built-in learners, and runs that the first release began, go by the run's seed.
        """
        is_classical = isinstance(self.model, str) and not is_costly(self.model)
        return self.rng(*keys) if is_classical or not self.local.by_content else self.secret_rng(*keys)

    def scorer(self, rows: Rows) -> Scorer:
        return Scorer(rows, self.setup.schema, self.parts, self.runtime)

    def on_curve(self) -> list[Published]:
        """The party's own versions that are on the accuracy curve, as far as it still holds them."""
        return [Published.at(manifest, self.parts) for manifest in self.store.marked if manifest in self.parts]

    def labelled(self, examples: Sequence[HeldExample]) -> Labelled:
        schema = self.setup.schema
        rows = Rows.join([self.setup.kind.from_cells(held.example.cells) for held in examples])
        return Labelled(rows, np.array([schema.positions[held.example.label] for held in examples]))
