"""The space of a gate on embeddings.

Every party embeds with the same encoder, so a peer's sketch and base together show roughly where each of its classes
lies. The made-up rows are those places, with the scatter of the party's own classes around them.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hmr_common.kinds.encoded import ordinary
from hmr_common.model.arrays import Source
from hmr_common.model.parts import Manifest
from hmr_common.model.scoring import Scorer
from hmr_common.rows import VECTORS, Array, Rows
from hmr_party.context import Context
from hmr_party.strategies.tuned.common_view import as_base
from hmr_party.strategies.tuned.network import residuals
from hmr_party.strategies.tuned.spaces import Columns, Space
from hmr_party.strategies.tuned.tuning import Tuning
from hmr_party.strategies.tuned.vector_sketch import common_axes

_DRAWS = 2000
_LEAST_SCORE = 1e-6


@dataclass(frozen=True)
class Sketched:
    manifest: Manifest
    mean: Array
    axes: Array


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
        own = Source(base=context.parts.add(base), columns=tuple(range(self._width)))
        self.sources = (own, *(columns.sources if columns else ()))
        self.column_of = np.r_[np.arange(self._width), self._width + columns.column_of if columns else []].astype(int)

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

    def _like_those_of(self, peer: Sketched, scorer: Scorer, count: int, rng: np.random.Generator) -> Array:
        """The class centres of that many of the peer's rows."""
        centres, shares = self._classes_of(peer, scorer.rows, rng)
        counts = rng.multinomial(count, shares)
        vectors = peer.mean + np.repeat(centres, counts, axis=0) @ peer.axes
        return np.asarray((vectors - self._centre) @ self._axes)

    def far_rows(self, own: Array, scorer: Scorer, count: int, rng: np.random.Generator) -> Array:
        total = sum(peer.manifest.rows for peer in self._peers)
        drawn = [self._like_those_of(p, scorer, count * p.manifest.rows // total, rng) for p in self._peers]
        centres = np.vstack([own[:0, : self._width], *drawn])
        scatter = residuals(own[:, : self._width], self._y)
        far = centres + scatter[rng.integers(len(scatter), size=len(centres))]
        if self._columns and len(far):
            cells = self._columns.far_rows(own[:, self._width :], scorer, len(far), rng)
            far = np.hstack([far, rng.permutation(cells)])
        return far.astype(np.float32) if len(far) else own[:0]

    def filled(self, own: Array, rng: np.random.Generator) -> Array:
        vectors, cells = np.hsplit(own, [self._width])
        return np.hstack([vectors, self._columns.filled(cells, rng)]) if self._columns else own

    def blanked(self, rows: Array, like: Array, rng: np.random.Generator) -> Array:
        vectors, cells = np.hsplit(rows, [self._width])
        return (
            np.hstack([vectors, self._columns.blanked(cells, like[:, self._width :], rng)]) if self._columns else rows
        )
