"""The space of a gate on embeddings.

Every party embeds with the same encoder, so a peer's sketch and base together show roughly where each of its classes
lies. The made-up rows are those places with scatter around them. The gate has an output for each such class, and so
needs no hidden layer: classes are nearly linearly separable here, and a few hundred rows would not fix more.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hmr_common.kinds.encoded import ordinary
from hmr_common.model.arrays import Feed
from hmr_common.model.formula import class_numbers
from hmr_common.model.parts import Manifest
from hmr_common.model.scoring import Scorer
from hmr_common.rows import VECTORS, Array, Rows
from hmr_party.fitting.network import residuals
from hmr_party.methods.gates.common_view import as_base
from hmr_party.methods.gates.sketch import Sketch
from hmr_party.methods.gates.spaces import Columns, Space
from hmr_party.methods.gates.tuning import Tuning
from hmr_party.methods.gates.vector_sketch import common_axes
from hmr_party.run.context import Context

_DRAWS = 2000
_LEAST_SCORE = 1e-6
_SKETCHED, _OWN = 0.85, 0.75


@dataclass(frozen=True)
class Sketched:
    manifest: Manifest
    mean: Array
    axes: Array
    cells: Sketch


@dataclass(frozen=True)
class Centres:
    classes: Array  # by their numbers in the schema
    places: Array
    shares: Array


class Vectors(Space):
    """The vectors along common axes, and after them the features of `columns`, where the table has ordinary ones."""

    def __init__(
        self, context: Context, tuning: Tuning, parties: Sequence[Sketched], columns: Columns | None, y: Array
    ) -> None:
        """`y` are the classes of the rows that `far_rows` will be given."""
        super().__init__(context, tuning)
        self._peers = [party for party in parties if party.manifest.party != context.name]
        self._columns, self._y = columns, y
        rows = [party.manifest.rows for party in parties]
        self._centre, self._axes = common_axes([(party.mean, party.axes) for party in parties], rows, tuning.axes)
        self._width = self._axes.shape[1]
        graph = context.setup.kind.graph()
        base = as_base(graph, graph.affine(VECTORS, self._axes, -self._centre @ self._axes))
        own = Feed(base=context.drafts.add(base), columns=tuple(range(self._width)))
        self.sources = (own, *(columns.sources if columns else ()))
        self.column_of = np.r_[np.arange(self._width), self._width + columns.column_of if columns else []].astype(int)
        self.is_linear = columns is None

    def _classes_of(self, peer: Sketched, like: Rows, rng: np.random.Generator) -> tuple[Array, Array]:
        """Where each of the peer's classes lies, in units of its axes, and each one's share of its rows."""
        drawn = rng.standard_normal((_DRAWS, len(peer.axes)), np.float32)
        cells = ordinary(like[rng.integers(len(like), size=_DRAWS)]).inputs
        rows = Rows(cells | {VECTORS: peer.mean + drawn @ peer.axes})
        scores = self._context.scorer(rows).outputs(peer.manifest.base).scores.astype(float) + _LEAST_SCORE
        logits = np.log(scores)
        # The direction in which each class's logit rises, made square to the others' as far as it can be.
        slopes = drawn.T @ (logits - logits.mean(axis=1, keepdims=True) - logits.mean(axis=0) + logits.mean())
        left, sizes, right = np.linalg.svd(slopes, full_matrices=False)
        kept = sizes > 1e-3 * sizes.max(initial=0) + 1e-6
        shares = scores.mean(axis=0) / scores.mean(axis=0).sum()
        # Well-parted classes that have those shares, and a variance of 1 in all, lie this far out.
        reach = np.sqrt(self._tuning.between_classes / np.maximum(shares, 0.5 / len(shares)))
        return (left[:, kept] @ right[kept]).T * reach[:, None], shares

    def _in_space(self, vectors: Array) -> Array:
        return np.asarray((vectors - self._centre) @ self._axes)

    def _centres(self, peer: Sketched, like: Rows, rng: np.random.Generator) -> Centres:
        places, shares = self._classes_of(peer, like, rng)
        classes = class_numbers(self._context.schema, peer.manifest)
        return Centres(classes, self._in_space(peer.mean + places @ peer.axes), shares)

    def _within_classes(self, found: Sequence[Centres]) -> Array:
        """A factor of the peers' covariance within a class: all of it, less that between the classes."""
        covariance = np.zeros((self._width, self._width))
        for peer, centres in zip(self._peers, found, strict=True):
            whole = peer.axes @ self._axes
            between = (centres.places - self._in_space(peer.mean)) * np.sqrt(centres.shares)[:, None]
            covariance += peer.manifest.rows * (whole.T @ whole - between.T @ between)
        values, vectors = np.linalg.eigh(covariance / sum(peer.manifest.rows for peer in self._peers))
        return np.asarray((vectors * np.sqrt(values.clip(0))).T, np.float32)

    def far_rows(self, own: Array, scorer: Scorer, count: int, rng: np.random.Generator) -> Array:
        return self.classed_rows(own, scorer, count, rng)[0]

    def classed_rows(self, own: Array, scorer: Scorer, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        if not self._peers:
            return own[:0], np.zeros(0, int)
        found = [self._centres(peer, scorer.rows, rng) for peer in self._peers]
        factor, scatter = self._within_classes(found), residuals(own[:, : self._width], self._y)
        total, rows, classes = sum(peer.manifest.rows for peer in self._peers), [], []
        for peer, centres in zip(self._peers, found, strict=True):
            picked = rng.choice(len(centres.classes), 1 + count * peer.manifest.rows // total, p=centres.shares)
            # A sketch lacks the minor axes, which the own rows' scatter has. Each gives about half of the variance.
            vectors = centres.places[picked] + _SKETCHED * rng.standard_normal((len(picked), len(factor))) @ factor
            vectors += _OWN * scatter[rng.integers(len(scatter), size=len(picked))]
            cells = [self._columns.like(peer.cells, len(picked), rng)] if self._columns else []
            rows.append(np.hstack([vectors, *cells], dtype=np.float32))
            classes.append(centres.classes[picked])
        return np.vstack(rows), np.concatenate(classes)

    def filled(self, own: Array, rng: np.random.Generator) -> Array:
        vectors, cells = np.hsplit(own, [self._width])
        return np.hstack([vectors, self._columns.filled(cells, rng)]) if self._columns else own

    def blanked(self, rows: Array, like: Array, rng: np.random.Generator) -> Array:
        vectors, cells = np.hsplit(rows, [self._width])
        return (
            np.hstack([vectors, self._columns.blanked(cells, like[:, self._width :], rng)]) if self._columns else rows
        )
