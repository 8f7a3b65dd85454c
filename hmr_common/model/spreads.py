"""Where each party's numbers lie, read from the graphs that standardise them. See `TableEncoder.emit`."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import numpy_helper

from hmr_common.graphs.inspection import inspect_base
from hmr_common.model.bundle import Bundle
from hmr_common.rows import NUMBERS, Array
from hmr_common.schema import Schema

_SPREADS_IN_BOUNDS = 4  # stated bounds hold nearly every row, as two spreads to each side of the mean do


@dataclass(frozen=True)
class Spreads:
    """Parties x the schema's numbers, less their offsets. NaN where a party's model does not say."""

    means: Array  # each is right to an eighth of its spread
    spreads: Array
    complete: Array  # by column: no party is known to have had a gap in it
    are_bounds: bool = False  # declared ones, within which the numbers may lie anywhere

    @staticmethod
    def unknown(schema: Schema) -> "Spreads":
        nothing = np.full((1, len(schema.numbers)), np.nan)
        return Spreads(nothing, nothing, np.zeros(len(schema.numbers), bool))

    @staticmethod
    def of(bundle: Bundle) -> "Spreads":
        """A private model holds no such figures, so there the declared bounds stand in for them."""
        schema = bundle.schema
        bases = {model.manifest.base for model in bundle.models} if schema.numbers else set()
        graphs = (inspect_base(bundle.parts[base]).graph for base in sorted(bases))
        found = [each for graph in graphs for each in _standardisers(graph, len(schema.numbers))]
        if not found:
            return Spreads._of_bounds(schema) if schema.numbers else Spreads.unknown(schema)
        means, spreads, gaps = map(np.array, zip(*found, strict=True))
        return Spreads(means, spreads, np.asarray(~gaps.any(axis=0)))

    @staticmethod
    def _of_bounds(schema: Schema) -> "Spreads":
        low, high = np.array([np.subtract(c.bounds or (np.nan, np.nan), c.offset) for c in schema.numbers]).T
        means, spreads = np.array([low + high]) / 2, np.array([high - low]) / _SPREADS_IN_BOUNDS
        return Spreads(means, spreads, np.zeros(len(low), bool), are_bounds=True)


def _standardisers(graph: onnx.GraphProto, width: int) -> Iterator[tuple[Array, Array, Array]]:
    """For each `(numbers - centre) * factor` in the graph: the means, the spreads, and which columns had gaps."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    makers = {node.output[0]: node for node in graph.node if node.output}

    def step(name: str, operator: str) -> list[str]:
        """The inputs of the node that makes `name`, if it is such a node."""
        return list(makers[name].input) if name in makers and makers[name].op_type == operator else []

    def by_column(name: str) -> Array | None:
        is_such = name in constants and list(constants[name].dims) == [width] and not constants[name].string_data
        return numpy_helper.to_array(constants[name]).astype(np.float64) if is_such else None

    gaps = np.zeros(width, bool)
    for name in makers:
        match step(name, "Gather"):
            case [flags, places] if places in constants and (cast := step(flags, "Cast")):
                if step(cast[0], "IsNaN") == [NUMBERS]:
                    gaps |= np.isin(np.arange(width), numpy_helper.to_array(constants[places]))
    for name in makers:
        match step(name, "Mul"):
            case [centred, factors] if len(taken := step(centred, "Sub")) == 2:
                cells, centre, factor = taken[0], by_column(taken[1]), by_column(factors)
                logged: Array | None = np.zeros(width)
                if len(choice := step(cells, "Where")) == 3:
                    logged, cells = by_column(choice[0]), choice[2]
                if cells == NUMBERS and centre is not None and factor is not None and logged is not None:
                    known = (factor > 0) & (logged == 0)
                    yield np.where(known, centre, np.nan), 1 / np.where(known, factor, np.nan), gaps | ~known
