"""What a base offers to gates besides its scores, and which of it they read."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hmr_common import limits
from hmr_common.graphs.building import Graph
from hmr_common.kinds.table_encoder import TableEncoder
from hmr_common.model.arrays import Feed
from hmr_common.model.parts import Manifest
from hmr_common.rows import Array, Rows
from hmr_party.learners.base import Learner

WIDTH = 128  # the axes that a gate reads
_JOINT_WIDTH, _MOST_JOINT_AXES = 3072, 1024  # of all the parties together, and of one
_BLIND_WIDTH = 32
_SAMPLE = 3000
_ROWS_AN_AXIS = 4  # at least. As many axes as rows would span the rows themselves
_MOST_EXACT_CELLS = 5_000_000  # with more, single precision saves seconds


def joint_axes(parties: int) -> int:
    """How many axes of its network's features each party offers, if the run has a joint model."""
    return min(max(_JOINT_WIDTH // parties, WIDTH), _MOST_JOINT_AXES)


def principal_axes(x: Array, most: int) -> tuple[Array, Array]:
    """Directions as columns, largest variance first, and those variances. `x` must be centred."""
    wide = x.shape[1] > len(x)
    x = x if wide and x.size > _MOST_EXACT_CELLS else x.astype(np.float64)
    values, vectors = np.linalg.eigh(x @ x.T if wide else x.T @ x)
    keep = np.argsort(-values)[: max(1, min(most, int((values > 1e-9 * values.max()).sum())))]
    values = values[keep].clip(1e-12)
    return (x.T @ vectors[:, keep] / np.sqrt(values) if wide else vectors[:, keep]), values / len(x)


def _offered(names: Sequence[str]) -> list[int]:
    """The named features that fit a gate: the numbers, then categories.

    Gates read those that are left out here all the same, through the parties' sketches.
    """
    is_category = np.array([name.startswith("text:") for name in names])
    return sorted(np.argsort(is_category, kind="stable")[: limits.GATE_WIDTH].tolist())


def emit_embedding(
    graph: Graph, learner: Learner, features: str | None, own: Rows, rng: np.random.Generator
) -> tuple[str, dict[str, Any]]:
    """A table's own features, by name. For images, their principal components."""
    shareable = learner.setup.shareable_among(own)
    enough = len(shareable) >= learner.setup.settings.policy.min_summary_rows
    wanted = max(_SAMPLE, _ROWS_AN_AXIS * learner.setup.joint_axes)
    sample = shareable[rng.permutation(len(shareable))[:wanted]] if enough else learner.setup.kind.probe(1)
    if features and not learner.setup.kind.has_columns:
        values = learner.features(sample)
        assert values is not None
    else:
        view = learner.setup.flat_view(own)
        features, values = view.emit(graph), view(sample)
        if isinstance(view, TableEncoder):
            places = _offered(view.names)
            features = features if len(places) == len(view.names) else graph.columns(features, places)
            return features, {"embedding_width": len(places), "embedding_names": tuple(view.names[p] for p in places)}
    if not enough:  # fixed directions, which say nothing of the rows
        axes = np.random.default_rng(0).normal(0, values.shape[1] ** -0.5, (values.shape[1], _BLIND_WIDTH))
        return graph.op("MatMul", features, axes), {"embedding_width": _BLIND_WIDTH}
    most = min(learner.setup.joint_axes or WIDTH, max(1, len(sample) // _ROWS_AN_AXIS))
    axes, variances = principal_axes(values - values.mean(axis=0), most)
    usual = float(variances[:WIDTH].mean()) + 1e-9
    axes = axes / np.sqrt(usual)
    spread = tuple(np.sqrt(variances.astype(float) / usual).round(2).tolist())
    described = {"embedding_width": len(spread), "embedding_spread": spread}
    return graph.affine(features, axes, -values.mean(axis=0) @ axes), described


def gate_sources(manifests: Sequence[Manifest], width: int = limits.GATE_WIDTH, axes: int = WIDTH) -> tuple[Feed, ...]:
    """A named feature is read once, from the first base to offer it. The rest share the width equally."""
    seen: set[str] = set()
    wanted: dict[str, list[int]] = {}
    for manifest in manifests:
        names = manifest.embedding_names
        fresh = [place for place, name in enumerate(names) if name not in seen and not name.startswith("unused:")]
        seen |= set(names)
        if columns := fresh if names else list(range(min(manifest.embedding_width, axes))):
            wanted.setdefault(manifest.base, columns)
    share = width
    while sum(min(len(columns), share) for columns in wanted.values()) > width:
        share -= 1
    return tuple(Feed(base=base, columns=tuple(columns[:share])) for base, columns in wanted.items())
