"""Looking for rows, and rare categories, inside what is about to be published."""

from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np
import onnx
from onnx import numpy_helper

from hmr_common.graphs.inspection import graphs, tensors, texts_compared
from hmr_common.graphs.runtime import open_session
from hmr_common.rows import PIXELS, TEXTS, Array, Rows
from hmr_common.schema import Schema

_TOLERANCE = 1e-5
_ROWS_THROUGH_GRAPH = 256


def constants(model: onnx.ModelProto) -> Iterator[Array]:
    """Every array in a model, except the thresholds and leaves of trees, which are not laid out as rows."""
    yield from map(numpy_helper.to_array, tensors(model.graph))
    for node in (node for graph in graphs(model.graph) for node in graph.node):
        for attribute in () if node.op_type.startswith("TreeEnsemble") else node.attribute:
            if attribute.floats:
                yield np.array(attribute.floats)
            if attribute.strings:
                yield np.array([text.decode(errors="replace") for text in attribute.strings], object)


def _is_data(array: Array) -> bool:
    """A vector of integers is a shape or a list of columns."""
    return array.dtype.kind == "f" or (array.dtype.kind in "iu" and array.ndim > 1)


def _could_be_rows(stored: Array) -> Array:
    """Leave out what is in any model by design: one repeated value, zeros, and the rows of an identity matrix."""
    plain = (np.abs(stored) < 1e-6) | (np.abs(stored) == 1)
    wide_pattern = (stored.shape[1] >= 12) & ((np.abs(stored) == 1).sum(axis=1) >= 3)
    return np.asarray(stored[(~plain.all(axis=1) | wide_pattern) & (stored != stored[:, :1]).any(axis=1)])


def _direction(width: int) -> Array:
    """Sorting by a random projection finds the few rows that are worth comparing."""
    return np.random.default_rng(0).uniform(0.5, 1.5, width)


class Stored:
    """A model's arrays, which are laid out and projected once for each width of row that is sought in them."""

    def __init__(self, arrays: Iterable[Array]) -> None:
        self._arrays = [array for array in arrays if _is_data(array) and array.size]
        self._by_width: dict[int, list[tuple[Array, Array, Array]]] = {}

    def _as_rows(self, width: int) -> list[tuple[Array, Array, Array]]:
        """Each array along its rows and down its columns, with the range of an equal row's projection."""
        if width not in self._by_width:
            direction, self._by_width[width] = _direction(width), []
            for array in (array for array in self._arrays if array.size % width == 0):
                for stored in (array.reshape(-1, width), array.reshape(width, -1).T):
                    stored = _could_be_rows(np.nan_to_num(stored, posinf=0, neginf=0))
                    keys, slack = stored @ direction, _TOLERANCE * (np.abs(stored) @ direction + width / 100)
                    self._by_width[width].append((stored, keys - slack, keys + slack))
        return self._by_width[width]

    def holds_any(self, rows: Array) -> bool:
        """Whether one of `rows` stands in one of the arrays."""
        rows = rows.reshape(len(rows), -1)
        width = rows.shape[1]
        if width == 1 or not self._as_rows(width):  # a single number is "one repeated value", and never taken for a row
            return False
        rows = np.nan_to_num(rows.astype(np.float64), copy=False) if rows.dtype.kind == "f" else rows
        order = np.argsort(keys := rows @ _direction(width))
        for stored, *ends in self._as_rows(width):
            low, high = np.searchsorted(keys[order], ends)
            for place in np.flatnonzero(high > low):
                near = rows[order[low[place] : high[place]]]
                if np.isclose(near, stored[place], rtol=_TOLERANCE, atol=_TOLERANCE / 100).all(axis=1).any():
                    return True
        return False


def inner_forms(model: onnx.ModelProto, rows: Rows) -> Iterator[Array]:
    """Some rows as they look at each stage inside the model, so that no preprocessing can hide them."""
    opened = onnx.ModelProto()
    opened.CopyFrom(model)
    known = {output.name for output in model.graph.output}
    from_rows = dict.fromkeys(rows.inputs)  # and not from constants alone, one of which may be as long as a batch
    for node in model.graph.node:
        if any(name in from_rows for name in node.input) or node.op_type in ("If", "Scan"):
            from_rows |= dict.fromkeys(filter(None, node.output))
    inner = (name for name in from_rows if name not in known and name not in rows.inputs)
    opened.graph.output.extend(onnx.ValueInfoProto(name=name) for name in inner)
    session = open_session(opened.SerializeToString())
    picked = np.unique(np.r_[np.linspace(0, len(rows) - 1, _ROWS_THROUGH_GRAPH), len(rows) - 1].astype(int))
    for batch in rows[picked].batches(8 if PIXELS in rows.inputs else 64):  # every layer's output is kept
        for form in session.run(None, batch.inputs):
            if isinstance(form, np.ndarray) and form.dtype.kind == "f" and form.ndim == 2 and len(form) == len(batch):
                # What is the same for every row is the model's own constant, not a row.
                yield from [form] if (form != form[0]).any() else []


def rare_categories_in(
    arrays: Iterable[Array], own: Rows, texts: Iterable[str], least: int, labels: Iterable[str]
) -> set[str]:
    """Those of `texts` that the arrays name, and that fewer than `least` own rows have."""
    if TEXTS not in own.inputs:
        return set()
    common = {"", "true", "false"} | {label.lower() for label in labels}
    for column in own.inputs[TEXTS].T:
        common |= {text for text, count in Counter(cell.lower() for cell in column).items() if count >= least}
    rare = {cell.lower() for cell in texts} - common
    named = {str(text) for array in arrays if array.dtype.kind in "OSU" for text in array.ravel()}
    return {text for text in named if text.lower() in rare}


def columns_compared_with(model: onnx.ModelProto, texts: set[str], schema: Schema) -> list[str]:
    """The text columns in which the model looks for any of `texts`."""
    nodes = texts_compared(model.graph, len(schema.texts))
    places = {place for columns, spellings in nodes if spellings & texts for place in columns}
    return [schema.texts[place].name for place in sorted(places)]
