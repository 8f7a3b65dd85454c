"""NumPy code as an ONNX graph. A formula is written once, and is exported by running it on `Traced` matrices."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from hmr_common.graphs.building import Graph, integers
from hmr_common.rows import Array

_OPERATORS = {
    np.add: "Add",
    np.subtract: "Sub",
    np.multiply: "Mul",
    np.divide: "Div",
    np.maximum: "Max",
    np.matmul: "MatMul",
    np.exp: "Exp",
    np.log: "Log",
    np.rint: "Round",
}
Columns = tuple[slice, slice | Sequence[int] | Array]  # as in `matrix[:, columns]`


def _width_of(value: Any) -> int:
    return value.width if isinstance(value, Traced) else np.shape(np.atleast_1d(value))[-1]


class Traced(NDArrayOperatorsMixin):
    """A float32 matrix in a graph, with a row for each input row. Whatever is done to it adds nodes."""

    def __init__(self, graph: Graph, name: str, width: int) -> None:
        self.graph, self.name, self.width = graph, name, width

    def op(self, operator: str, *others: Any, width: int | None = None, **attributes: Any) -> "Traced":
        name = self.graph.op(operator, self.name, *others, **attributes)
        return Traced(self.graph, name, self.width if width is None else width)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **ignored: Any) -> "Traced":
        """It never works in place, so the result must be used even if `out` is given."""
        if ufunc is np.maximum and isinstance(inputs[1], int) and inputs[1] == 0:
            return self.op("Relu")  # which onnxruntime fuses with the product before it
        operands = [each.name if isinstance(each, Traced) else np.asarray(each, np.float32) for each in inputs]
        width = _width_of(inputs[1]) if ufunc is np.matmul else max(map(_width_of, inputs))
        return Traced(self.graph, self.graph.op(_OPERATORS[ufunc], *operands), width)

    def __array_function__(self, function: Any, types: Any, arguments: Any, keywords: Any) -> Any:
        if function is not np.hstack:
            return NotImplemented
        first, *others = arguments[0]
        return first.op("Concat", *(each.name for each in others), axis=1, width=sum(map(_width_of, arguments[0])))

    def _places(self, key: Columns) -> Array:
        return np.arange(self.width)[key[1]] if isinstance(key[1], slice) else np.asarray(key[1], int)

    def _are_all(self, places: Array) -> bool:
        return np.array_equal(places, np.arange(self.width))

    def __getitem__(self, key: Columns) -> "Traced":
        places = self._places(key)
        return self.copy() if self._are_all(places) else self.op("Gather", places, axis=1, width=len(places))

    def __setitem__(self, key: Columns, values: "Traced") -> None:
        places = self._places(key)
        if self._are_all(places):
            self.name = values.name
        elif len(places):
            sources, is_set = np.zeros(self.width, int), np.zeros(self.width, bool)
            sources[places], is_set[places] = np.arange(len(places)), True
            self.name = self.graph.op("Where", is_set, self.graph.columns(values.name, sources), self.name)

    def sum(self, axis: int, keepdims: bool) -> "Traced":
        return self.op("ReduceSum", integers(axis), keepdims=int(keepdims), width=1)

    def max(self, axis: int, keepdims: bool) -> "Traced":
        return self.op("ReduceMax", integers(axis), keepdims=int(keepdims), width=1)

    def clip(self, least: float, most: float) -> "Traced":
        return self.op("Clip", float(least), float(most))

    def copy(self) -> "Traced":
        return Traced(self.graph, self.name, self.width)

    def astype(self, kind: type) -> "Traced":
        return self.copy()
