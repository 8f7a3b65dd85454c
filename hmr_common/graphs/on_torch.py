"""Runs a network's graph with torch, which is how it gets onto a GPU. onnxruntime's ordinary package has none.

Each operator is a function of its attributes, and gives the function of its inputs. A graph with any other operator or
attribute stays with onnxruntime. Every array is on the device, shapes too, so one limit on memory holds them all.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor
from torch.nn import functional

from hmr_common.rows import Array

Operation = Callable[..., Tensor]
_TYPES: dict[int, torch.dtype] = {
    TensorProto.FLOAT: torch.float32,
    TensorProto.DOUBLE: torch.float64,
    TensorProto.INT64: torch.int64,
    TensorProto.BOOL: torch.bool,
}
_MOST_AXES = 64
_INTERPOLATIONS = {b"linear": "bilinear", b"cubic": "bicubic"}


class Unsupported(Exception):
    """onnxruntime must run this graph."""


def _listed(numbers: Tensor) -> list[Any]:
    """A shape or some axes. A list lies outside the device's memory, so a long one is refused."""
    if numbers.numel() > _MOST_AXES:
        raise ValueError("too many axes")
    return numbers.tolist()


def _even_padding(kernel_shape: Sequence[int], pads: Sequence[int]) -> Sequence[int]:
    """ONNX lists the padding before each axis and then after it. Here images have two axes, padded alike."""
    if len(kernel_shape) != 2 or len(pads) != 4 or list(pads[:2]) != list(pads[2:]):
        raise Unsupported
    return pads[:2]


def _conv(
    kernel_shape: Sequence[int],
    pads: Sequence[int] = (0, 0, 0, 0),
    strides: Sequence[int] = (1, 1),
    dilations: Sequence[int] = (1, 1),
    group: int = 1,
) -> Operation:
    padding = _even_padding(kernel_shape, pads)
    return lambda x, weights, bias=None: functional.conv2d(x, weights, bias, strides, padding, dilations, group)


def _window(
    kernel_shape: Sequence[int], pads: Sequence[int], strides: Sequence[int], ceil_mode: int
) -> tuple[Any, ...]:
    padding = _even_padding(kernel_shape, pads)
    # torch pads by at most half a window, and the two differ on a last window that overhangs.
    if ceil_mode or any(2 * pad > size for pad, size in zip(padding, kernel_shape, strict=True)):
        raise Unsupported
    return kernel_shape, strides, padding


def _max_pool(
    kernel_shape: Sequence[int],
    pads: Sequence[int] = (0, 0, 0, 0),
    strides: Sequence[int] = (1, 1),
    dilations: Sequence[int] = (1, 1),
    ceil_mode: int = 0,
) -> Operation:
    size, stride, padding = _window(kernel_shape, pads, strides, ceil_mode)
    return lambda x: functional.max_pool2d(x, size, stride, padding, list(dilations))


def _average_pool(
    kernel_shape: Sequence[int],
    pads: Sequence[int] = (0, 0, 0, 0),
    strides: Sequence[int] = (1, 1),
    count_include_pad: int = 0,
    ceil_mode: int = 0,
) -> Operation:
    size, stride, padding = _window(kernel_shape, pads, strides, ceil_mode)
    return lambda x: functional.avg_pool2d(x, size, stride, padding, count_include_pad=bool(count_include_pad))


def _gemm(alpha: float = 1, beta: float = 1, transA: int = 0, transB: int = 0) -> Operation:
    def gemm(a: Tensor, b: Tensor, c: Tensor | None = None) -> Tensor:
        a, b = a.T if transA else a, b.T if transB else b
        return alpha * (a @ b) if c is None else torch.addmm(c, a, b, alpha=alpha, beta=beta)

    return gemm


def _batch_normalization(epsilon: float = 1e-5, momentum: float = 0.9, training_mode: int = 0) -> Operation:
    if training_mode:
        raise Unsupported
    return lambda x, scale, bias, mean, variance: functional.batch_norm(x, mean, variance, scale, bias, eps=epsilon)


def _layer_normalization(axis: int = -1, epsilon: float = 1e-5) -> Operation:
    return lambda x, scale, bias=None: functional.layer_norm(x, x.shape[axis:], scale, bias, epsilon)


def _cast(to: int) -> Operation:
    if to not in _TYPES:
        raise Unsupported
    return lambda x: x.to(_TYPES[to])


def _reshape(allowzero: int = 0) -> Operation:
    def reshape(x: Tensor, shape: Tensor) -> Tensor:
        return x.reshape([size if size or allowzero else x.shape[axis] for axis, size in enumerate(_listed(shape))])

    return reshape


def _gather(axis: int = 0) -> Operation:
    def gather(x: Tensor, places: Tensor) -> Tensor:
        along = axis % x.ndim
        # On a GPU a place that is out of range would end the process's use of it.
        if places.numel() and not -x.shape[along] <= places.min() <= places.max() < x.shape[along]:
            raise IndexError("a place is out of range")
        picked = x.index_select(along, places.reshape(-1) % x.shape[along])
        return picked.reshape([*x.shape[:along], *places.shape, *x.shape[along + 1 :]])

    return gather


def _unsqueeze(x: Tensor, axes: Tensor) -> Tensor:
    rank = x.ndim + len(axes)
    for axis in sorted(axis % rank for axis in _listed(axes)):
        x = x.unsqueeze(axis)
    return x


def _slice(x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None, steps: Tensor | None = None) -> Tensor:
    for number, axis in enumerate(range(len(starts)) if axes is None else _listed(axes)):
        wanted = slice(int(starts[number]), int(ends[number]), 1 if steps is None else int(steps[number]))
        places = range(x.shape[axis])[wanted]  # torch's own slices cannot go backwards
        x = x.index_select(axis, places.start + places.step * torch.arange(len(places)))
    return x


def _constant_of_shape(value: TensorProto) -> Operation:
    if value.data_type not in _TYPES:
        raise Unsupported
    filling = numpy_helper.to_array(value).item()
    return lambda shape: torch.full(_listed(shape), filling, dtype=_TYPES[value.data_type])


def _resize(
    mode: bytes, coordinate_transformation_mode: bytes, cubic_coeff_a: float = -0.75, nearest_mode: bytes = b""
) -> Operation:
    """Only as torch's exporter writes it, which is how a vision transformer fits its positions to an image."""
    if mode not in _INTERPOLATIONS or coordinate_transformation_mode != b"half_pixel" or cubic_coeff_a != -0.75:
        raise Unsupported

    def resize(x: Tensor, region: Tensor | None, scales: Tensor | None, sizes: Tensor | None = None) -> Tensor:
        if sizes is not None:
            return functional.interpolate(x, size=_listed(sizes)[2:], mode=_INTERPOLATIONS[mode])
        assert scales is not None
        return functional.interpolate(x, scale_factor=_listed(scales)[2:], mode=_INTERPOLATIONS[mode])

    return resize


def _reduction(reduce: Callable[[Tensor, Any, bool], Tensor]) -> Callable[..., Operation]:
    def with_attributes(keepdims: int = 1) -> Operation:
        return lambda x, axes=None: reduce(x, list(range(x.ndim)) if axes is None else _listed(axes), bool(keepdims))

    return with_attributes


def _divide(a: Tensor, b: Tensor) -> Tensor:
    return torch.div(a, b, rounding_mode=None if a.is_floating_point() else "trunc")


def _clip(x: Tensor, least: Tensor | None = None, most: Tensor | None = None) -> Tensor:
    return x if least is None and most is None else x.clamp(least, most)


def _plain(operation: Operation) -> Callable[[], Operation]:
    return lambda: operation


_OPERATORS: dict[str, Callable[..., Operation]] = {
    "Add": _plain(torch.add),
    "And": _plain(torch.logical_and),
    "AveragePool": _average_pool,
    "BatchNormalization": _batch_normalization,
    "Cast": _cast,
    "Clip": _plain(_clip),
    "Concat": lambda axis: lambda *parts: torch.cat(parts, axis),
    "ConstantOfShape": _constant_of_shape,
    "Conv": _conv,
    "Div": _plain(_divide),
    "Elu": lambda alpha=1.0: lambda x: functional.elu(x, alpha),
    "Equal": _plain(torch.eq),
    "Erf": _plain(torch.erf),
    "Exp": _plain(torch.exp),
    "Expand": _plain(lambda x, shape: x.expand(np.broadcast_shapes(x.shape, _listed(shape))).contiguous()),
    "Flatten": lambda axis=1: lambda x: x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:])),
    "Floor": _plain(torch.floor),
    "Gather": _gather,
    "Gemm": _gemm,
    "GlobalAveragePool": _plain(lambda x: x.mean(list(range(2, x.ndim)), keepdim=True)),
    "GreaterOrEqual": _plain(torch.ge),
    "HardSigmoid": lambda alpha=0.2, beta=0.5: lambda x: (alpha * x + beta).clamp(0, 1),
    "HardSwish": _plain(functional.hardswish),
    "Identity": _plain(lambda x: x),
    "LayerNormalization": _layer_normalization,
    "LeakyRelu": lambda alpha=0.01: lambda x: functional.leaky_relu(x, alpha),
    "Log": _plain(torch.log),
    "LogSoftmax": lambda axis=-1: lambda x: x.log_softmax(axis),
    "MatMul": _plain(torch.matmul),
    "MaxPool": _max_pool,
    "Mul": _plain(torch.mul),
    "Pow": _plain(torch.pow),
    "Range": _plain(lambda start, end, step: torch.arange(start.item(), end.item(), step.item(), dtype=start.dtype)),
    "ReduceL2": _reduction(lambda x, axes, keep: x.square().sum(axes, keep).sqrt()),
    "ReduceMean": _reduction(torch.mean),
    "ReduceSum": _reduction(torch.sum),
    "Relu": _plain(torch.relu),
    "Reshape": _reshape,
    "Resize": _resize,
    "Shape": lambda start=0, end=None: lambda x: torch.tensor(x.shape[start:end], dtype=torch.int64),
    "Sigmoid": _plain(torch.sigmoid),
    "Slice": _plain(_slice),
    "Softmax": lambda axis=-1: lambda x: x.softmax(axis),
    "Sqrt": _plain(torch.sqrt),
    "Sub": _plain(torch.sub),
    "Tanh": _plain(torch.tanh),
    "Transpose": lambda perm: lambda x: x.permute(perm),
    "Unsqueeze": _plain(_unsqueeze),
    "Where": _plain(torch.where),
}


@dataclass(frozen=True)
class _Step:
    operation: Operation
    inputs: Sequence[str]  # one that is left out has no name
    output: str


def _step(node: onnx.NodeProto) -> _Step:
    attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    if attributes.get("auto_pad") == b"NOTSET":
        del attributes["auto_pad"]
    if node.domain or node.op_type not in _OPERATORS or len(node.output) != 1:
        raise Unsupported
    try:
        return _Step(_OPERATORS[node.op_type](**attributes), list(node.input), node.output[0])
    except TypeError:  # an attribute that the function does not take
        raise Unsupported from None


class TorchSession:
    """The part of an onnxruntime session that HMR uses. Raises Unsupported before anything goes to the device."""

    def __init__(self, model: onnx.ModelProto, device: str) -> None:
        graph, self.device = model.graph, device
        stored = {tensor.name: tensor for tensor in graph.initializer}
        self._steps = []
        for node in graph.node:
            if node.op_type == "Constant" and [attribute.name for attribute in node.attribute] == ["value"]:
                stored[node.output[0]] = node.attribute[0].t
            else:
                self._steps.append(_step(node))
        types = {tensor.data_type for tensor in stored.values()}
        types |= {node.attribute[0].i for node in graph.node if node.op_type == "Cast"}
        lacks_doubles = device.startswith("mps")
        if graph.sparse_initializer or types - _TYPES.keys() or (lacks_doubles and TensorProto.DOUBLE in types):
            raise Unsupported
        self._inputs, self._outputs = list(graph.input), list(graph.output)
        self._last_use = {name: number for number, step in enumerate(self._steps) for name in step.inputs}
        self._constants = {name: self._placed(numpy_helper.to_array(tensor)) for name, tensor in stored.items()}

    def _placed(self, array: Array) -> Tensor:
        tensor = torch.tensor(array, device=self.device)
        # A GPU's matrix units read an image's channels side by side.
        is_kernel = tensor.ndim == 4 and tensor.is_floating_point()
        return tensor.contiguous(memory_format=torch.channels_last) if is_kernel else tensor

    def get_inputs(self) -> list[onnx.ValueInfoProto]:
        return self._inputs

    def get_outputs(self) -> list[onnx.ValueInfoProto]:
        return self._outputs

    def run(self, names: Sequence[str], inputs: Mapping[str, Array], options: Any = None) -> list[Array]:
        """As onnxruntime does, it looks at `options.terminate` between one operator and the next."""
        values = self._constants | {name: self._placed(array) for name, array in inputs.items()}
        with torch.inference_mode(), torch.device(self.device):
            for number, step in enumerate(self._steps):
                if options is not None and options.terminate:
                    raise TimeoutError
                values[step.output] = step.operation(*(values[name] if name else None for name in step.inputs))
                for name in set(step.inputs) - set(names):
                    if self._last_use[name] == number:
                        values.pop(name, None)
            return [values[name].cpu().numpy() for name in names]


def limit_memory(device: str, most_bytes: int) -> None:
    """For the whole process. The limit on address space cannot serve, since CUDA reserves far more than it uses."""
    if torch.device(device).type == "cuda":
        index = torch.device(device).index or 0
        total = torch.cuda.get_device_properties(index).total_memory
        torch.cuda.set_per_process_memory_fraction(min(most_bytes / total, 1.0), index)
