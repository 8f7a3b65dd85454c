"""The bounded sample of a party's rows on which `tuned` works, scored once by each base."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from hmr_common.model.parts import Manifest, Source
from hmr_common.records import digest
from hmr_common.rows import Array
from hmr_party.head_training import Geometry, HeadTrainer
from hmr_party.outliers import foreign_rows
from hmr_party.rehearsal import Rehearsal
from hmr_party.selection import Neighbourhoods
from hmr_party.strategy import Site

ROWS = 5000
ROWS_FOR_SUMMARIES = 10_000
_LEAST_OF_A_CLASS = 20


def _sample(y: Array, size: int, rng: np.random.Generator) -> Array:
    """At random, but with some rows of every class."""
    order = rng.permutation(len(y))
    by_class = order[np.argsort(y[order], kind="stable")]
    rank = np.arange(len(y)) - np.searchsorted(y[by_class], y[by_class])
    return np.union1d(order[:size], by_class[rank < min(_LEAST_OF_A_CLASS, max(1, size // (y.max() + 1)))])


class Pool:
    def __init__(self, site: Site, sources: tuple[Source, ...], own: Manifest, manifests: Sequence[Manifest]) -> None:
        training, holdings = site.holdings.training, site.holdings
        self.sources = sources
        self.indices = _sample(training.y, ROWS_FOR_SUMMARIES if site.run.summaries else ROWS, site.rng("pool"))
        self.y = training.y[self.indices]
        self.scorer = site.scorer(training.rows[self.indices])
        self.joint = self.scorer.joint(sources)
        self.geometry = Geometry.of(self.joint, holdings.targets[self.y])
        self.whitened = self.geometry(self.joint)
        self.trainer = HeadTrainer(self.geometry, sources, site.setup.reserved)
        self.rehearsal = Rehearsal(self.geometry, self.whitened, self.y, holdings.targets)
        self.rehearsal.add_outliers(*foreign_rows(own, manifests, sources, self.scorer, site.rng("outliers")))
        # Peers know the run's seed. Mixed with this, it does not tell them the noise in a head.
        self.secret = digest(self.y.tobytes() + np.round(self.joint[:64], 1).tobytes())

    @cached_property
    def neighbourhoods(self) -> Neighbourhoods:
        return Neighbourhoods(self.whitened, self.y)
