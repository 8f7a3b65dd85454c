"""The features that the joint model reads. Every party builds the same ones, from what all have published."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from hmr_common import limits
from hmr_common.graphs.building import Graph
from hmr_common.kinds.catalogue import kind_of
from hmr_common.rows import NUMBERS, VECTORS, Array
from hmr_common.schema import Schema
from hmr_party.methods.gates.common_view import CommonView, as_base, pooled_quantiles
from hmr_party.methods.gates.sketch import Sketch

_RAMPS = (32, 16, 8, 4)  # for each numeric column: the most that fit
_RAMP_HEIGHT = 0.3  # so that a penalty makes a bend dearer than the column's straight line
_WIDTH_WITH_RAMPS = 400  # a wider network would have to be thinner, or cost more bytes


def joint_view(
    schema: Schema, sketches: Sequence[Sketch], rows: Sequence[int], barred: Collection[str]
) -> tuple[bytes, Array]:
    """A base whose embedding has the features, and each one's spread or height. With none, there is no base.

    They are any encoder's vectors, the gates' view of the columns without its limit on numbers, and ramps.
    """
    graph, parts, width, ramps = kind_of(schema).graph(), [], 0, 0
    if schema.encoder:
        (width,) = graph.shapes[VECTORS]
        parts.append(graph.op("Mul", VECTORS, float(np.sqrt(width))))  # so that a coordinate is as large as a column
    room = limits.JOINT_WIDTH - width
    view = CommonView(schema, sketches, rows, barred, room, room // 2) if sketches and room > 1 else None
    if view and view.width:
        parts.append(view.emit(graph))
        width += view.width
        if knots := _knots(view.levels, rows, _WIDTH_WITH_RAMPS - view.width):
            parts.append(_emit_ramps(graph, knots))
            ramps = sum(len(each) - 1 for each in knots.values())
    if not 0 < width + ramps <= limits.JOINT_WIDTH:
        return b"", np.zeros(0)
    return as_base(graph, graph.op("Concat", *parts, axis=1)), np.repeat([1, _RAMP_HEIGHT], [width, ramps])


def _knots(levels: Mapping[int, Sequence[Array]], rows: Sequence[int], room: int) -> dict[int, Array]:
    """By the place of each column that takes more than two values, its quantiles over all the parties."""
    for count in _RAMPS:
        shares = np.linspace(0, 1, count + 1)
        found = {place: pooled_quantiles(each, rows, shares).astype(np.float32) for place, each in levels.items()}
        knots = {place: np.unique(quantiles) for place, quantiles in found.items()}
        knots = {place: each for place, each in knots.items() if len(each) > 3}  # a mean of 0s and 1s is a third
        if sum(len(each) - 1 for each in knots.values()) <= room:
            return knots
    return {}


def _emit_ramps(graph: Graph, knots: Mapping[int, Array]) -> str:
    """Each rises from 0 to 1 between two neighbouring knots (Gorishniy and others, 2022). A gap reads as the median.

    With them a network finds sharp edges as trees do, and a linear model can bend.
    """
    places = [place for place, each in knots.items() for _ in each[1:]]
    medians = np.array([np.median(knots[place]) for place in places])
    starts = np.concatenate([each[:-1] for each in knots.values()])
    lengths = np.concatenate([np.diff(each) for each in knots.values()])
    cells = graph.columns(NUMBERS, places)
    filled = graph.op("Where", graph.op("IsNaN", cells), medians, cells)
    ramps = graph.op("Clip", graph.op("Div", graph.op("Sub", filled, starts), lengths), 0.0, 1.0)
    return graph.op("Mul", ramps, _RAMP_HEIGHT)
