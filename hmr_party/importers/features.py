"""A model's input columns on their way through an ONNX graph."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from hmr_common.graphs.building import ML, Graph, integers
from hmr_common.rows import Array
from hmr_party.importers.typed import cells_for, is_gap
from hmr_party.learners.base import CannotExport, rare_categories


@dataclass(frozen=True)
class Feature:
    """One column of a matrix in the graph, and what the model takes its cells for. See `typed.Form`."""

    matrix: str
    place: int
    is_text: bool = False
    values: dict[Any, Any] = field(default_factory=dict)
    gap: Any = np.nan
    common: frozenset[Any] = frozenset()
    computed: bool = False  # in single precision, where the model computed it in double
    column: str = ""  # its name in the party's table, until a step makes something else of it

    def cells(self, graph: Graph) -> str:
        return graph.columns(self.matrix, [self.place])

    @property
    def is_numeric(self) -> bool:
        values = [*self.values.values(), self.gap]
        return (bool(self.values) or not self.is_text) and all(pd.api.types.is_number(v) or is_gap(v) for v in values)


def features_of(matrix: str, width: int, computed: bool = False) -> list[Feature]:
    return [Feature(matrix, place, computed=computed) for place in range(width)]


def _gather(graph: Graph, table: Array, index: str) -> str:
    """Rows of a table, as floats. It is stored as flags or single columns, which cannot be taken for a party's rows."""
    if np.isin(table, (0, 1)).all():
        return graph.floats(graph.op("Gather", table.astype(bool), graph.op("Squeeze", index, integers(1))))
    columns = [column.astype(np.int64) if (column % 1 == 0).all() else column for column in table.T]
    return graph.op("Concat", *(graph.floats(graph.op("Gather", column, index)) for column in columns), axis=1)


def look_up(graph: Graph, feature: Feature, categories: Sequence[Any], table: Array) -> str:
    """The row of `table` for each cell. It has a row for each category, then one for any other value.

    A rare category that is treated like any other value is not named in the graph. A common one is, so that `predict`
    does not take it for a new one.
    """
    other = len(categories)
    places = {value: place for place, value in enumerate(categories) if not is_gap(value)}
    of_gaps = next((place for place, value in enumerate(categories) if is_gap(value)), other)
    gap = of_gaps if is_gap(feature.gap) else places.get(feature.gap, other)
    values = {cell: value for value in places for cell in cells_for(value, feature.is_text)} | feature.values
    rows = {cell: places.get(value, other) for cell, value in sorted(values.items())}
    ordinary = {row for row in set(rows.values()) if np.array_equal(table[row], table[other], equal_nan=True)}
    rows = {cell: row for cell, row in rows.items() if row not in ordinary or cell in feature.common}
    cells = feature.cells(graph)
    if feature.is_text:
        rows[""] = gap
        keys = {"keys_strings": list(rows), "values_int64s": list(rows.values())}
        return _gather(graph, table, graph.op("LabelEncoder", cells, domain=ML, default_int64=other, **keys))
    # The scan for rare categories reads text, and would miss codes that HMR holds as numbers.
    if any(isinstance(values[cell], str) and cell not in feature.common for cell in rows):
        raise rare_categories([feature.column])
    rows[np.inf] = gap  # no cell is infinite
    cells = graph.op("Where", graph.op("IsNaN", cells), np.inf, cells)
    keys = {"keys_floats": list(rows), "values_int64s": list(rows.values())}
    return _gather(graph, table, graph.op("LabelEncoder", cells, domain=ML, default_int64=other, **keys))


def _as_numbers(graph: Graph, feature: Feature) -> Feature:
    if not feature.is_numeric:
        raise CannotExport("reads text that no encoder has turned into numbers")
    if feature.is_text:
        numbers = list(dict.fromkeys([*feature.values.values(), feature.gap]))
        return Feature(look_up(graph, feature, numbers, np.array([*numbers, np.nan], float)[:, None]), 0)
    if is_gap(feature.gap):
        return feature
    cells = feature.cells(graph)
    return Feature(graph.op("Where", graph.op("IsNaN", cells), float(feature.gap), cells), 0)


def as_matrix(graph: Graph, features: Sequence[Feature]) -> str:
    """The features side by side, as floats."""
    runs = itertools.groupby([_as_numbers(graph, feature) for feature in features], lambda feature: feature.matrix)
    return graph.op("Concat", *(graph.columns(matrix, [f.place for f in run]) for matrix, run in runs), axis=1)
