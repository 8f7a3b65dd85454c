"""Rows as a model that was trained elsewhere expects them: in the party's own units, under its own column names."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hmr_common.data.columns import find
from hmr_common.data.conversion import Conversion
from hmr_common.errors import InputError, listing
from hmr_common.model.graphs import Graph
from hmr_common.names import column_key, label_key
from hmr_common.rows import NUMBERS, TEXTS, Array, Rows
from hmr_party.learners.base import CannotExport, Setup


class RawColumns:
    factors: Mapping[str, float] = {}  # from `scale`, to be undone; a checkpoint from the first release has none

    def __init__(self, setup: Setup, names: Sequence[str] = (), as_frame: bool = False) -> None:
        schema = setup.schema
        agreed = [column.name for column in (*schema.numbers, *schema.texts)]
        conversion = Conversion(setup.settings, setup.layout or agreed, str(setup.settings.data))
        own = [name for name in setup.layout or agreed if find(conversion.new_name(name), agreed) is not None]
        self.names = list(setup.settings.inputs or names or own)
        shared = {name: conversion.new_name(name) for name in self.names}
        if absent := [name for name in self.names if find(shared[name], agreed) is None]:
            raise InputError(
                f"the model reads {listing(absent)}, which the parties do not share: a column that any party "
                "ignores or withholds is dropped by all. Retrain the model without it"
            )
        places = [find(shared[name], agreed) or 0 for name in self.names]
        factors = {name: conversion.factors.get(column_key(new), 1.0) for name, new in shared.items()}
        self.factors = {name: factor for name, factor in factors.items() if factor != 1}
        count = len(schema.numbers)
        self.places = {
            n: (NUMBERS, p) if p < count else (TEXTS, p - count) for n, p in zip(self.names, places, strict=True)
        }
        self.numeric = max(places) < count
        self.as_frame = as_frame or not self.numeric

    def each(self, rows: Rows) -> dict[str, Array]:
        """The columns one by one."""
        columns = {name: rows.inputs[kind][:, place] for name, (kind, place) in self.places.items()}
        return columns | {name: columns[name] / np.float32(factor) for name, factor in self.factors.items()}

    def __call__(self, rows: Rows) -> Any:
        columns = self.each(rows)
        if not self.as_frame:
            return np.column_stack(list(columns.values()))
        import pandas as pd

        return pd.DataFrame(
            {
                n: pd.Series(np.where(c == "", np.nan, c), dtype=object) if c.dtype == object else c
                for n, c in columns.items()
            }
        )

    def emit(self, graph: Graph) -> str:
        if not self.numeric:
            raise CannotExport("it reads text columns as one matrix")
        matrix = graph.columns(NUMBERS, [place for _, place in self.places.values()])
        factors = np.array([self.factors.get(name, 1.0) for name in self.places])
        return graph.op("Div", matrix, factors) if self.factors else matrix

    def emit_each(self, graph: Graph) -> list[str]:
        columns = {name: graph.columns(kind, [place]) for name, (kind, place) in self.places.items()}
        columns |= {name: graph.op("Div", columns[name], factor) for name, factor in self.factors.items()}
        return list(columns.values())


def output_targets(setup: Setup, labels: Sequence[Any]) -> Array:
    """The own class that each of a trained model's outputs stands for."""
    settings = setup.settings
    aliases = {label_key(old): label_key(new) for old, new in settings.labels.items()}
    places = {label_key(label): place for place, label in enumerate(setup.classes)}
    keys = list(map(label_key, labels))
    targets = np.array([places.get(aliases.get(key, key), places.get(key, -1)) for key in keys])
    if unknown := [label for place, label in enumerate(setup.classes) if place not in targets]:
        raise InputError(
            f"the model's classes are {listing(labels)}, but the party's rows have {listing(unknown)}. "
            "List the label of each of the model's outputs, in order, under `classes`"
        )
    return targets
