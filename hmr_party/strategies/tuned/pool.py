"""The bounded sample of a party's rows on which `tuned` works, scored once by each base."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from hmr_common.model.parts import Manifest, Source
from hmr_common.records import digest
from hmr_common.rows import Array, Labelled
from hmr_party.context import Context
from hmr_party.strategies.tuned.head_training import Geometry, HeadTrainer
from hmr_party.strategies.tuned.outliers import foreign_rows
from hmr_party.strategies.tuned.rehearsal import Rehearsal
from hmr_party.strategies.tuned.selection import Neighbourhoods

ROWS = 5000
ROWS_FOR_SUMMARIES = 10_000
MOST_COPIES = 7
_LEAST_OF_A_CLASS = 20


def _sample(y: Array, size: int, rng: np.random.Generator) -> Array:
    """At random, but with some rows of every class."""
    order = rng.permutation(len(y))
    by_class = order[np.argsort(y[order], kind="stable")]
    rank = np.arange(len(y)) - np.searchsorted(y[by_class], y[by_class])
    return np.union1d(order[:size], by_class[rank < min(_LEAST_OF_A_CLASS, max(1, size // (y.max() + 1)))])


def head_share(pooled: int, rows: int, has_copies: bool) -> float:
    """The head's say among the own classes. It has less where the base has seen many more rows than it has.

    It has more where images are few: such a base is weak, and the head has every party's view of them.
    """
    return 0.75 if has_copies else max(0.3, 0.5 * math.pow(pooled / rows, 0.25))


class Pool:
    def __init__(
        self, context: Context, sources: tuple[Source, ...], own: Manifest, manifests: Sequence[Manifest]
    ) -> None:
        training, local = context.local.training, context.local
        self.sources = sources
        self.indices = _sample(training.y, ROWS_FOR_SUMMARIES if context.run.summaries else ROWS, context.rng("pool"))
        sample = training[self.indices]
        self.y = sample.y
        self.scorer = context.scorer(sample.rows)
        self.joint = self.scorer.joint(sources)
        self._context = context
        # A network knows a few images by heart. Distorted copies of them behave more as unseen ones will.
        augments = not context.setup.kind.has_columns and context.setup.settings.options.get("augment") is not False
        self._copies = min(ROWS // len(training), MOST_COPIES) if augments else 0
        joint, y = self.with_copies(sample, self.joint, context.rng("copies"))
        self.geometry = Geometry.of(joint, local.targets[y])
        self._whitened = self.geometry(joint)
        blend = head_share(len(self.y), len(training), bool(self._copies))
        self.trainer = HeadTrainer(self.geometry, sources, context.setup.reserved, blend)
        self.rehearsal = Rehearsal(self.geometry, self._whitened, y, local.targets, self._copies)
        self.rehearsal.add_outliers(*foreign_rows(own, manifests, sources, self.scorer, context.rng("outliers")))
        # Peers know the run's seed. Mixed with this, it does not tell them the noise in a head.
        self.secret = digest(self.y.tobytes() + np.round(self.joint[:64], 1).tobytes())

    def with_copies(self, data: Labelled, joint: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """The rows in the joint space and their classes, followed by those of their copies."""
        if not self._copies:
            return joint, data.y
        batches = (self._context.setup.kind.distorted(rows, self._copies, rng) for rows in data.rows.batches(128))
        copies = [self._context.scorer(rows).joint(self.sources) for rows in batches if rows]
        return np.concatenate([joint, *copies]), np.r_[data.y, np.repeat(data.y, self._copies)]

    @cached_property
    def neighbourhoods(self) -> Neighbourhoods:
        return Neighbourhoods(self._whitened[: len(self.y)], self.y)
