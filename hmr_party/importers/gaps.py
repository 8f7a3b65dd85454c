"""Letting a user's model score any row of a table: one with gaps, and one with numbers that overflow it."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
from onnx import TensorProto

from hmr_common.graphs.building import Graph, integers
from hmr_common.kinds.base import scales_of
from hmr_common.rows import NUMBERS, Array, Rows
from hmr_party.importers.raw import RawColumns, gaps_in
from hmr_party.learners.base import Setup

_TRIED_ALONE = 100  # columns. In a wider table, those of one sort are tried together.
_ROUNDING = 1e-4  # by which a score may lie outside 0..1


def usual_cells(view: RawColumns, setup: Setup, own: Rows) -> dict[str, Any]:
    """Give each column's rounded mean or commonest category, or 0 for numbers of which nothing may be told.

    These are published. So the means are the built-in models' own, which rest on enough rows that may leave.
    """
    scales, shareable = scales_of(setup.flat_view(own)), setup.shareable_among(own)
    usual: dict[str, Any] = {}
    for name, (kind, place) in view.places.items():
        if name in view.one_hot:  # a gap is all 0s
            continue
        if kind == NUMBERS:
            assert scales
            usual[name] = scales.means[place] or 0.0
            continue
        cells = shareable.inputs[kind][:, place]
        texts, counts = np.unique(cells[cells != ""], return_counts=True)
        if counts.max(initial=0) >= setup.settings.policy.min_category_rows:
            usual[name] = texts[counts.argmax()]
        elif name in view.flags:
            usual[name] = "false"
    return usual


def _with_gaps(view: RawColumns, row: Rows, usual: Mapping[str, Any], names: Collection[str]) -> Rows:
    """Give the row with gaps in those columns alone."""
    inputs = {kind: cells.copy() for kind, cells in row.inputs.items()}
    for name, fill in usual.items():
        kind, place = view.places[name]
        gap = np.nan if kind == NUMBERS else ""
        inputs[kind][:, place] = gap if name in names else fill
    return Rows(inputs)


def fill_gaps(view: RawColumns, setup: Setup, own: Rows, scores: Callable[[Rows], Array]) -> None:
    """Have the view fill the columns in which the model takes no gap. No model records that, so it is tried."""
    usual = usual_cells(view, setup, own)
    view.fills = {}

    def takes_gaps_in(names: Collection[str]) -> bool:
        try:
            return bool(np.isfinite(scores(_with_gaps(view, own[[0, 0]], usual, names))).all())
        except Exception:  # a user's model can refuse a gap in any way
            return False

    if takes_gaps_in(usual):
        return
    groups: dict[object, list[str]] = {}
    for name in usual:
        kind, place = view.places[name]
        sort = name if len(usual) <= _TRIED_ALONE else (kind, gaps_in(own.inputs[kind][:, place]).any())
        groups.setdefault(sort, []).append(name)
    view.fills = {name: usual[name] for names in groups.values() if not takes_gaps_in(names) for name in names}


def emit_guarded(graph: Graph, scores: str, setup: Setup) -> str:
    """Give equal scores to a row for which the model has none from 0 to 1, so that it cannot fail a whole file."""
    if not setup.kind.has_raw_columns:  # pixels and embeddings are bounded
        return scores
    is_score = graph.op("Less", graph.op("Abs", graph.op("Sub", scores, 0.5)), 0.5 + _ROUNDING)  # false for NaN
    all_are = graph.op("Cast", graph.op("ReduceMin", graph.floats(is_score), integers(1)), to=TensorProto.BOOL)
    return graph.op("Where", all_are, scores, 1 / setup.reserved)
