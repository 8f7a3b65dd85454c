"""A user's ONNX file. It cannot be retrained, so it takes part under `tuned` only."""

import copy
import itertools
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from hmr_common.errors import InputError
from hmr_common.kinds.image import Planes
from hmr_common.model.arrays import softmax
from hmr_common.model.graphs import IR_VERSION, OPSET, Graph
from hmr_common.model.runtime import open_session
from hmr_common.rows import PIXELS, Array, Labelled, Rows
from hmr_party.learners.base import CannotExport, Given, Learner, Lesson, Setup, gather_classes
from hmr_party.learners.opsets import for_any_batch, without_gelu
from hmr_party.learners.raw import RawColumns, output_targets


def load_onnx(path: Path) -> onnx.ModelProto:
    """With class-to-score dictionaries turned back into a matrix."""
    try:
        model = onnx.load(path)
    except (DecodeError, OSError, onnx.checker.ValidationError) as error:
        raise InputError(f"cannot read {path} as ONNX: {error}") from None
    for node in [node for node in model.graph.node if node.op_type == "ZipMap"]:
        model.graph.node.remove(node)
        for output in (output for output in model.graph.output if output.name == node.output[0]):
            output.CopyFrom(onnx.helper.make_tensor_value_info(node.input[0], onnx.TensorProto.FLOAT, [None, None]))
    model.ir_version = min(model.ir_version, IR_VERSION + 1)
    return model


class OnnxFile(Learner):
    name = "onnx"
    supplied = pretrained = True

    def __init__(self, setup: Setup, model: onnx.ModelProto) -> None:
        super().__init__(setup)
        setup.options({})
        if not setup.settings.classes:
            raise InputError("an ONNX model needs `classes`: the label of each of its outputs, in order")
        self.model = model
        self._gather = gather_classes(output_targets(setup, setup.settings.classes), setup.reserved)
        constants = {tensor.name for tensor in model.graph.initializer}
        self._inputs = {i.name: i.type.tensor_type for i in model.graph.input if i.name not in constants}
        self._session: Any = None

    def train(self, own: Labelled, rng: np.random.Generator) -> None:
        dimensions = [d.dim_value for d in next(iter(self._inputs.values())).shape.dim]
        self._batch = dimensions[0] if dimensions else 0  # 0 where it takes any number of rows
        if self.setup.kind.has_raw_columns:
            self.view = RawColumns(self.setup, list(self._inputs) if len(self._inputs) > 1 else ())
            texts = [name for name, kind in self._inputs.items() if kind.elem_type == onnx.TensorProto.STRING]
            fed = zip(self.view.names, itertools.cycle(self._inputs), strict=False)
            self.view.read_flags(own.rows, [name for name, feed in fed if feed not in texts])
        elif len(dimensions) == 4:
            self.view = self.setup.network_view(own.rows)
            self._channels_last = dimensions[1] != own.rows.inputs[PIXELS].shape[3] == dimensions[3]
        else:
            self.view = self.setup.flat_view(own.rows)
        self._session = open_session(self.model.SerializeToString())
        outputs = dict(zip((o.name for o in self.model.graph.output), self._run(own.rows[:16]), strict=True))
        fitting = [n for n, o in outputs.items() if o.dtype.kind == "f" and o.shape[1:] == (len(self._gather),)]
        if not fitting:
            raise InputError(f"the ONNX model has no output with a score for each of the {len(self._gather)} `classes`")
        self._output = list(outputs).index(fitting[0])
        probe = outputs[fitting[0]]
        self._gives_logits = bool(probe.min() < -1e-4 or probe.max() > 1 + 1e-4)

    def _run(self, rows: Rows) -> list[Array]:
        if self._batch and len(rows) != self._batch:
            padded = rows[np.arange(len(rows) + -len(rows) % self._batch) % len(rows)]
            outputs = zip(*map(self._run, padded.batches(self._batch)), strict=True)
            return [np.concatenate(parts)[: len(rows)] for parts in outputs]
        if isinstance(self.view, RawColumns) and len(self._inputs) > 1:
            feeds = [column[:, None] for column in self.view.each(rows).values()]
        elif isinstance(self.view, Planes):
            pixels = rows.inputs[PIXELS] / 255
            feeds = [pixels if self._channels_last else pixels.transpose(0, 3, 1, 2)]
        else:
            feeds = [np.asarray(self.view(rows))]
        kinds = [onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type) for kind in self._inputs.values()]
        return list(
            self._session.run(None, {n: f.astype(k) for n, f, k in zip(self._inputs, feeds, kinds, strict=True)})
        )

    def calibrate(self, lesson: Lesson, rng: np.random.Generator) -> None:
        raise InputError("an ONNX model cannot be retrained; use --strategy tuned")

    def scores(self, rows: Rows) -> Array:
        output = np.concatenate([self._run(batch)[self._output] for batch in rows.batches(256)])
        return np.asarray((softmax(output) if self._gives_logits else output) @ self._gather)

    def scores_as_given(self, given: Given) -> Array:
        return self.scores(self.view.rows_as_given(given) if isinstance(self.view, RawColumns) else given.rows)

    def emit(self, graph: Graph) -> tuple[str, None]:
        if isinstance(self.view, RawColumns) and len(self._inputs) > 1:
            feeds = self.view.emit_each(graph)
        else:
            feeds = [self.view.emit(graph)]
        if isinstance(self.view, Planes) and self._channels_last:
            feeds = [graph.op("Transpose", feeds[0], perm=[0, 2, 3, 1])]
        cast = {
            name: graph.op("Cast", feed, to=kind.elem_type)
            for (name, kind), feed in zip(self._inputs.items(), feeds, strict=True)
        }
        model = copy.deepcopy(self.model)
        without_gelu(model)
        if self._batch:
            for_any_batch(model, self._inputs, self._batch)
        try:
            output = graph.floats(list(graph.include(model, cast).values())[self._output])
        except (RuntimeError, ValueError, onnx.version_converter.ConvertError) as error:
            raise CannotExport(
                "its operator set cannot be converted", f"export it with operator set {OPSET}"
            ) from error
        return graph.op("MatMul", graph.op("Softmax", output) if self._gives_logits else output, self._gather), None
