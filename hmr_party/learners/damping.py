"""Standardised values, changed so that outliers cannot dominate: far from 0, a value grows as its square root."""

import numpy as np

from hmr_common.graphs.building import Graph
from hmr_common.rows import Array

_FAR = 3.0  # standard deviations


def damped(x: Array) -> Array:
    return np.asarray(x / np.sqrt(np.abs(x) / _FAR + 1))


def emit_damped(graph: Graph, x: str) -> str:
    return graph.op("Div", x, graph.op("Sqrt", graph.op("Add", graph.op("Div", graph.op("Abs", x), _FAR), 1.0)))
