"""Building ONNX graphs."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, compose, helper, numpy_helper, version_converter

from hmr_common.rows import NUMBERS, PIXELS, TEXTS, VECTORS, Array

# Pinned, so that a newer exporter never writes a file that a peer's runtime is too old for.
OPSET, ML_OPSET, IR_VERSION = 18, 3, 9
ML = "ai.onnx.ml"
_INPUT_TYPES = {
    NUMBERS: TensorProto.FLOAT,
    TEXTS: TensorProto.STRING,
    PIXELS: TensorProto.UINT8,
    VECTORS: TensorProto.FLOAT,
}
_LISTS = {
    "i": ("ints", onnx.AttributeProto.INTS),
    "f": ("floats", onnx.AttributeProto.FLOATS),
    "S": ("strings", onnx.AttributeProto.STRINGS),
}


def integers(*values: int) -> Array:
    return np.array(values, np.int64)


class Graph:
    """Each method adds nodes and returns the name of the result. Arrays and floats become constants."""

    def __init__(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        """`shapes` has the shape of one row in each input."""
        self.shapes = shapes
        self._proto = helper.make_graph(
            [],
            "hmr",
            [helper.make_tensor_value_info(n, _INPUT_TYPES[n], ["rows", *shape]) for n, shape in self.shapes.items()],
            [],
        )
        self._count = 0

    def _name(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def _value(self, value: str | float | Array) -> str:
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self._proto.initializer.append(numpy_helper.from_array(array, name := self._name()))
        return name

    def op(self, operator: str, *inputs: str | float | Array, domain: str | None = None, **attributes: Any) -> str:
        names = [self._value(value) for value in inputs]
        lists = {name: attributes.pop(name) for name in list(attributes) if isinstance(attributes[name], np.ndarray)}
        node = self._proto.node.add()
        node.CopyFrom(helper.make_node(operator, names, [out := self._name()], domain=domain, **attributes))
        for name, values in lists.items():  # `make_node` would test the type of every item, and a forest has millions
            field, kind = _LISTS[values.dtype.kind]
            getattr(node.attribute.add(name=name, type=kind), field).extend(values.tolist())
        return out

    def floats(self, value: str) -> str:
        return self.op("Cast", value, to=TensorProto.FLOAT)

    def columns(self, value: str, places: Any) -> str:
        return self.op("Gather", value, integers(*places), axis=1)

    def affine(self, value: str, weights: Array, bias: Array) -> str:
        return self.op("Add", self.op("MatMul", value, weights), bias)

    def one_hot(self, texts: str, codes: Mapping[str, int]) -> str:
        """From one column of text. A text that has no code gives all zeros."""
        table = {"keys_strings": list(codes), "values_int64s": list(codes.values()), "default_int64": -1}
        found = self.op("LabelEncoder", texts, domain=ML, **table)
        return self.floats(self.op("Equal", found, np.arange(max(codes.values()) + 1)))

    def filled(self, width: int, value: float) -> str:
        """A constant with a row for each input row."""
        rows = self.op("Shape", next(iter(self.shapes)), end=1)
        return self.op("Expand", np.full((1, width), value), self.op("Concat", rows, integers(width), axis=0))

    def include(self, model: onnx.ModelProto, inputs: Mapping[str, str]) -> dict[str, str]:
        """Copy another model in, fed from `inputs`. Returns its outputs' names here."""
        if any(o.domain in ("", "ai.onnx") and o.version != OPSET for o in model.opset_import):
            model = version_converter.convert_version(model, OPSET)
        prefix = f"{self._name()}_"
        graph = compose.add_prefix_graph(model.graph, prefix)
        for name, value in inputs.items():
            self._proto.node.append(helper.make_node("Identity", [value], [prefix + name]))
        for node in graph.node:
            node.doc_string = ""  # exporters leave the author's file paths here
            del node.metadata_props[:]
        self._proto.node.extend(graph.node)
        self._proto.initializer.extend(graph.initializer)
        return {output.name: prefix + output.name for output in model.graph.output}

    def finish(self, outputs: Mapping[str, str], types: Mapping[str, int] | None = None) -> onnx.ModelProto:
        """Outputs are float matrices, unless `types` makes one a vector of another type."""
        opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid(ML, ML_OPSET)]
        model = helper.make_model(self._proto, opset_imports=opsets, ir_version=IR_VERSION, producer_name="hmr")
        graph = model.graph  # a copy
        for name, value in outputs.items():
            kind = (types or {}).get(name)
            graph.node.append(helper.make_node("Identity", [value], [name]))
            shape = ["rows"] if kind else ["rows", None]
            graph.output.append(helper.make_tensor_value_info(name, kind or TensorProto.FLOAT, shape))
        return model
