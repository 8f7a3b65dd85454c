"""Up to format 4, a model stored the means and spreads of its columns only inside its graph."""

import numpy as np
import onnx
from onnx import numpy_helper

from hmr_common.rows import NUMBERS, Array
from hmr_common.scales import Scales


def scales_in(graph: onnx.GraphProto, width: int) -> Scales | None:
    """Find `(numbers - centre) * factor` in a base, as `TableEncoder.emit` wrote it."""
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
                    return Scales.of(centre, np.where(logged, 0, factor), gaps)
    return None
