"""Which categories a model can tell apart, read from its graphs."""

from collections.abc import Iterator

import onnx
from onnx import numpy_helper

from hmr_common.graphs.inspection import inspect_base
from hmr_common.model.bundle import Bundle
from hmr_common.rows import TEXTS


def known_categories(bundle: Bundle) -> list[set[str]]:
    """For each text column, the spellings that any party's model looks for."""
    known: list[set[str]] = [set() for _ in bundle.schema.texts]
    for base in bundle.bases if known else ():
        for places, spellings in _compared(inspect_base(bundle.parts[base]).graph, len(known)):
            for place in places:
                known[place] |= spellings - {""}
    return known


def _compared(graph: onnx.GraphProto, width: int) -> Iterator[tuple[set[int], set[str]]]:
    """For each node that holds text: the columns that reach it, and that text."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    reads = {TEXTS: set(range(width))}
    whole = {TEXTS}  # names for the input itself
    for node in graph.node:
        places = {place for name in node.input for place in reads.get(name, ())}
        given = [constants[name] for name in node.input if name in constants]
        if node.input and node.input[0] in whole:
            if node.op_type == "Identity":
                whole.update(node.output)
            elif node.op_type == "Gather" and given and given[0].data_type == onnx.TensorProto.INT64:
                places &= set(numpy_helper.to_array(given[0]).ravel().tolist())
        reads |= dict.fromkeys(node.output, places)
        held = [*(attribute.strings for attribute in node.attribute), *(tensor.string_data for tensor in given)]
        if spellings := {text.decode(errors="replace") for texts in held for text in texts}:
            yield places, spellings
