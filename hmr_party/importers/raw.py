"""Rows as a model that was trained elsewhere expects them: in the party's own units, under its own column names."""

import copy
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa
from onnx import TensorProto

from hmr_common.data.tables.conversion import Conversion
from hmr_common.errors import InputError, listing
from hmr_common.graphs.building import ML, Graph
from hmr_common.names import column_key
from hmr_common.rows import NUMBERS, TEXTS, Array, Rows
from hmr_common.settings import Expects
from hmr_party.learners.base import CannotExport, Given, Setup

_FLAGS = {
    spell(word): value for word, value in (("false", 0.0), ("true", 1.0)) for spell in (str, str.title, str.upper)
}


def _in_order(inputs: Sequence[str], names: Sequence[str]) -> list[str]:
    """`inputs` overrules the model's own names, unless it lists the same columns: the model knows their order."""
    same = set(map(column_key, inputs)) == set(map(column_key, names))
    return list(names if same or not inputs else inputs)


def _one_hot_source(name: str, texts: Mapping[str, int], given: Given | None) -> tuple[int, str] | None:
    """For a name such as `ward_north`, as pandas and scikit-learn make them: the text column's place, and the cell."""
    column = max((each for each in texts if name.startswith(f"{each}_")), key=len, default=None)
    if column is None:
        return None
    category, cells = name.removeprefix(f"{column}_"), {"nan": ""}
    if given and column_key(column) in given.frame:  # which shows how HMR reads the owner's spellings
        cells |= zip(map(str, given.frame[column_key(column)]), given.rows.inputs[TEXTS][:, texts[column]], strict=True)
    # LightGBM writes a name's spaces as underscores.
    cells = {spelling.replace(" ", "_"): cell for spelling, cell in cells.items()} | cells
    return texts[column], cells.get(category, category)


def gaps_in(cells: Array) -> Array:
    return np.asarray(cells == "" if cells.dtype == object else np.isnan(cells))


def _emit_filled(graph: Graph, cells: str, fill: Any) -> str:
    if not isinstance(fill, str):
        return graph.op("Where", graph.op("IsNaN", cells), fill, cells)
    is_gap = graph.op("LabelEncoder", cells, domain=ML, keys_strings=[""], values_int64s=[1], default_int64=0)
    return graph.op("Where", graph.op("Cast", is_gap, to=TensorProto.BOOL), np.array([fill], object), cells)


class RawColumns:
    factors: Mapping[str, float] = {}  # from `scale`, to be undone
    offsets: Mapping[str, float] = {}  # from the schema, likewise
    flags: Collection[str] = ()  # columns of true and false that the model takes as 1 and 0
    one_hot: Mapping[str, str] = {}  # for an input that is 1 for one cell of a text column and else 0, that cell
    fills: Mapping[str, Any] = {}  # the cell that takes a gap's place, where the model takes none
    scaling: Mapping[str, tuple[float, float]] = {}  # the mean and spread from `expects`

    def __init__(self, setup: Setup, names: Sequence[str] = (), as_frame: bool = False) -> None:
        schema = setup.schema
        agreed = [column.name for column in (*schema.numbers, *schema.texts)]
        conversion = Conversion(setup.settings, setup.layout or agreed, str(setup.settings.data))
        place_of = {column_key(column.name): (NUMBERS, place) for place, column in enumerate(schema.numbers)}
        place_of |= {column_key(column.name): (TEXTS, place) for place, column in enumerate(schema.texts)}
        own = [name for name in setup.layout or agreed if column_key(conversion.new_name(name)) in place_of]
        self.names = _in_order(setup.settings.inputs, names) or own
        keys = {name: column_key(conversion.new_name(name)) for name in self.names}
        own_places = {name: place_of[column_key(conversion.new_name(name))] for name in own}
        texts = {name: place for name, (kind, place) in own_places.items() if kind == TEXTS}
        self.places, one_hot = {}, {}
        for name, key in keys.items():
            if key in place_of:
                self.places[name] = place_of[key]
            elif source := _one_hot_source(name, texts, setup.given):
                self.places[name], one_hot[name] = (TEXTS, source[0]), source[1]
        if absent := [name for name in self.names if name not in self.places]:
            raise InputError(
                f"the model reads {listing(absent)}, which the parties do not share. If the file has another name for "
                "it, list the model's columns in order under `inputs`. A column that any party ignores or withholds "
                "is dropped by all, and the model must then be trained without it"
            )
        self.one_hot = one_hot
        factors = {name: conversion.factors.get(key, 1.0) for name, key in keys.items()}
        self.factors = {name: factor for name, factor in factors.items() if factor != 1}
        numbers = {name: schema.numbers[place] for name, (kind, place) in self.places.items() if kind == NUMBERS}
        self.offsets = {name: c.offset for name, c in numbers.items() if c.offset}
        self.numeric = not self.texts
        self.as_frame = as_frame or not self.numeric

    @property
    def texts(self) -> list[str]:
        """The columns that the model gets as text."""
        names = (name for name, (kind, _) in self.places.items() if kind == TEXTS)
        return [name for name in names if name not in self.flags and name not in self.one_hot]

    @property
    def numbers(self) -> list[str]:
        return [name for name, (kind, _) in self.places.items() if kind == NUMBERS]

    def expecting(self, expects: Expects | None) -> Self:
        """Give a copy that standardises its numbers as `expects` says."""
        view, names = copy.copy(self), self.numbers
        view.scaling = {}
        if not expects or not (expects.mean or expects.std):
            return view
        if self.numeric and len(self.names) in (len(expects.mean), len(expects.std)):  # its 0s and 1s too
            names = self.names
        if not {len(expects.mean), len(expects.std)} <= {0, 1, len(names)}:
            raise InputError(
                f"in `expects`, `mean` and `std` need an entry for each of the model's {len(names)} columns of "
                f"numbers, in this order: {listing(names)}"
            )
        means, spreads = np.full(len(names), expects.mean or 0.0), np.full(len(names), expects.std or 1.0)
        view.scaling = dict(zip(names, zip(means.tolist(), spreads.tolist(), strict=True), strict=True))
        return view

    def read_flags(self, own: Rows, names: Collection[str]) -> None:
        """Among these columns, which the model takes as numbers, read those of true and false as 1 and 0."""
        texts = {name: own.inputs[TEXTS][:, self.places[name][1]] for name in self.texts}
        self.flags = [name for name, cells in texts.items() if name in names and set(cells) <= {"", *_FLAGS}]
        self.numeric = not self.texts
        self.as_frame = not self.numeric

    def takes_no_text(self) -> InputError:
        return InputError(
            f"the model takes numbers only, and there is text in {listing(self.texts)}. List the columns that it "
            "reads, in order, under `inputs`. Write a one-hot column as COLUMN_CATEGORY"
        )

    def exact(self, rows: Rows) -> dict[str, Array]:
        """The columns one by one, with numbers in double precision."""
        columns = {}
        for name, (kind, place) in self.places.items():
            cells = rows.inputs[kind][:, place]
            if name in self.fills:
                cells = np.where(gaps_in(cells), self.fills[name], cells)
            if kind == NUMBERS:
                # By way of its shortest decimal, so that 0.1 comes back as 0.1 and not as 0.10000000149.
                cells = pa.array(cells).cast(pa.string()).cast(pa.float64()).to_numpy()
                cells = (cells + self.offsets.get(name, 0.0)) / self.factors.get(name, 1.0)
            elif name in self.flags:
                cells = np.array([_FLAGS.get(cell, np.nan) for cell in cells])
            elif name in self.one_hot:
                cells = (cells == self.one_hot[name]).astype(float)
            if name in self.scaling:
                mean, spread = self.scaling[name]
                cells = (cells - mean) / spread
            columns[name] = cells
        return columns

    def each(self, rows: Rows) -> dict[str, Array]:
        """The columns one by one, with numbers in single precision."""
        return {name: c if c.dtype == object else c.astype(np.float32) for name, c in self.exact(rows).items()}

    def rows_as_given(self, given: Given) -> Rows:
        """The rows with the numbers and texts of the owner's frame, which HMR has not interpreted."""
        inputs = {kind: cells.copy() for kind, cells in given.rows.inputs.items()}
        for name, (kind, place) in self.places.items():
            column = given.frame.get(column_key(name))
            if column is not None and kind == NUMBERS and column.dtype.kind in "iuf":
                inputs[kind][:, place] = column * self.factors.get(name, 1.0) - self.offsets.get(name, 0.0)
            elif column is not None and kind == TEXTS and column.dtype.kind == "O":
                inputs[kind][:, place] = column.astype(object).where(column.notna(), "").map(str)
        return Rows(inputs)

    def misread(self, given: Given) -> list[str]:
        """The columns in which the model gets other values from HMR than from its owner's frame."""
        ours, theirs = self.each(given.rows), self.each(self.rows_as_given(given))
        return [name for name in self.names if not np.array_equal(ours[name].astype(str), theirs[name].astype(str))]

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
        if self.flags or self.one_hot or self.factors or self.offsets or self.fills or self.scaling:
            return graph.op("Concat", *self.emit_each(graph), axis=1)
        return graph.columns(NUMBERS, [place for _, place in self.places.values()])

    def emit_each(self, graph: Graph) -> list[str]:
        columns = {name: graph.columns(kind, [place]) for name, (kind, place) in self.places.items()}
        columns |= {name: _emit_filled(graph, columns[name], fill) for name, fill in self.fills.items()}
        table: dict[str, Any] = {"keys_strings": list(_FLAGS), "values_floats": list(_FLAGS.values())}
        for name in self.flags:
            columns[name] = graph.op("LabelEncoder", columns[name], domain=ML, default_float=np.nan, **table)
        for name, cell in self.one_hot.items():
            table = {"keys_strings": [cell], "values_floats": [1.0]}
            columns[name] = graph.op("LabelEncoder", columns[name], domain=ML, default_float=0.0, **table)
        columns |= {name: graph.op("Add", columns[name], float(offset)) for name, offset in self.offsets.items()}
        columns |= {name: graph.op("Div", columns[name], factor) for name, factor in self.factors.items()}
        for name, (mean, spread) in self.scaling.items():
            columns[name] = graph.op("Div", graph.op("Sub", columns[name], mean), spread)
        return list(columns.values())


def output_targets(setup: Setup, labels: Sequence[Any]) -> Array:
    """The own class that each of a trained model's outputs stands for."""
    settings, key_of = setup.settings, setup.schema.class_key
    aliases = {key_of(old): key_of(new) for old, new in settings.labels.items()}
    places = {key_of(label): place for place, label in enumerate(setup.classes)}
    keys = list(map(key_of, labels))
    targets = np.array([places.get(aliases.get(key, key), places.get(key, -1)) for key in keys])
    if unknown := [label for place, label in enumerate(setup.classes) if place not in targets]:
        raise InputError(
            f"the model's classes are {listing(labels)}, but the party's rows have {listing(unknown)}. "
            "List the label of each of the model's outputs, in order, under `classes`"
        )
    return targets
