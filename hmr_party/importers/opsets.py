"""Rewriting a user's ONNX model so that it fits the pinned operator set, and takes any rows in any number."""

from collections.abc import Collection

import numpy as np
import onnx
from onnx import helper, numpy_helper


def _gelu(node: onnx.NodeProto) -> list[onnx.NodeProto]:
    """x (1 + erf(x / sqrt 2)) / 2, or its approximation by tanh, as ONNX defines them."""
    x = node.input[0]
    nodes: list[onnx.NodeProto] = []

    def op(operator: str, *inputs: str, **attributes: float) -> str:
        nodes.append(helper.make_node(operator, inputs, [name := f"{node.output[0]}_gelu{len(nodes)}"]))
        nodes[-1].attribute.extend(helper.make_attribute(key, value) for key, value in attributes.items())
        return name

    def number(value: float) -> str:
        return op("CastLike", op("Constant", value_float=value), x)

    if any(attribute.s == b"tanh" for attribute in node.attribute):
        cubic = op("Add", x, op("Mul", number(0.044715), op("Mul", x, op("Mul", x, x))))
        curve = op("Tanh", op("Mul", number((2 / np.pi) ** 0.5), cubic))
    else:
        curve = op("Erf", op("Mul", x, number(0.5**0.5)))
    op("Mul", op("Mul", x, number(0.5)), op("Add", curve, number(1.0)))
    nodes[-1].output[0] = node.output[0]
    return nodes


def _replace_nodes(model: onnx.ModelProto, nodes: list[onnx.NodeProto]) -> None:
    rewritten = onnx.GraphProto(node=nodes)
    del model.graph.node[:]
    model.graph.node.extend(rewritten.node)


def without_gelu(model: onnx.ModelProto) -> None:
    """Gelu came with operator set 20, torch's default, and ONNX cannot convert it down."""
    nodes = [new for node in model.graph.node for new in (_gelu(node) if node.op_type == "Gelu" else [node])]
    _replace_nodes(model, nodes)


def for_any_batch(model: onnx.ModelProto, inputs: Collection[str], batch: int) -> None:
    """An exporter writes a fixed batch size into the shapes that rows are given. Let those follow the input."""
    graph, from_rows = model.graph, set(inputs)
    constants = {tensor.name: tensor for tensor in graph.initializer}
    constants |= {
        n.output[0]: n.attribute[0].t for n in graph.node if n.op_type == "Constant" and n.attribute[0].t.dims
    }
    for node in graph.node:
        if from_rows.isdisjoint(node.input):
            continue
        from_rows.update(node.output)
        if node.op_type != "Reshape" or node.input[1] not in constants:
            continue
        shape = numpy_helper.to_array(constants[node.input[1]]).copy()
        if shape[:1].tolist() == [batch]:
            shape[0] = 0 if -1 in shape else -1  # 0 keeps the input's size, and -1 takes what is left
            node.input[1] = f"{node.output[0]}_any_batch"
            del node.attribute[:]  # `allowzero` would take the 0 literally
            graph.initializer.append(numpy_helper.from_array(shape, node.input[1]))
    del graph.value_info[:]
    for value in (value for value in (*graph.input, *graph.output) if value.name in from_rows):
        for dimension in value.type.tensor_type.shape.dim[:1]:
            dimension.dim_param = "rows"


def for_any_category(model: onnx.ModelProto) -> None:
    """A new category must not fail a run. A one-hot encoder gives it zeros, and an embedding its nearest entry."""
    graph, nodes = model.graph, []
    # Clip takes integers from operator set 12.
    can_clip = all(opset.version >= 12 for opset in model.opset_import if opset.domain in ("", "ai.onnx"))
    tables = {tensor.name: tensor.dims for tensor in graph.initializer}
    for node in graph.node:
        attributes = {attribute.name: attribute for attribute in node.attribute}
        if node.op_type == "OneHotEncoder" and "zeros" in attributes:
            attributes["zeros"].i = 1
        if can_clip and node.op_type == "Gather" and node.input[0] in tables and node.input[1] not in tables:
            length, name = tables[node.input[0]][attributes["axis"].i if "axis" in attributes else 0], node.output[0]
            ends = {f"{name}_least": -length, f"{name}_most": length - 1}
            graph.initializer.extend(numpy_helper.from_array(np.array(end, np.int64), key) for key, end in ends.items())
            nodes.append(helper.make_node("Cast", [node.input[1]], [f"{name}_index"], to=onnx.TensorProto.INT64))
            nodes.append(helper.make_node("Clip", [f"{name}_index", *ends], [f"{name}_within"]))
            node.input[1] = f"{name}_within"
        nodes.append(node)
    _replace_nodes(model, nodes)
