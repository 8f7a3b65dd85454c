"""A user's ONNX file. It cannot be retrained, so it takes part under `tuned` only."""

import copy
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from hmr_common.errors import InputError, listing
from hmr_common.graphs.building import IR_VERSION, OPSET, Graph, integers
from hmr_common.graphs.runtime import open_session
from hmr_common.kinds.image import Planes
from hmr_common.model.arrays import softmax
from hmr_common.rows import PIXELS, Array, Labelled, Rows
from hmr_party.importers.opsets import for_any_batch, without_gelu
from hmr_party.importers.raw import RawColumns, output_targets
from hmr_party.learners.base import CannotExport, Given, Learner, Lesson, Setup, gather_classes

_PROBED_ROWS = 2000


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


def _place_of_scores(outputs: Sequence[Array], classes: int) -> int:
    """The output with a score for each class. Failing that, for two classes, the only one with one number a row."""
    shapes = {place: output.shape[1:] for place, output in enumerate(outputs) if output.dtype.kind == "f"}
    full = [place for place, shape in shapes.items() if shape == (classes,)]
    single = [place for place, shape in shapes.items() if shape in ((), (1,))]
    if full:
        return full[0]
    if classes == 2 and len(single) == 1:
        return single[0]
    raise InputError(
        f"the ONNX model has no output with a score for each of the {classes} `classes`. List a label for each of its "
        "scores, in order. A model whose only score is the probability or logit of one class needs two labels, with "
        "that class second"
    )


class OnnxFile(Learner):
    name = "onnx"
    supplied = pretrained = True
    _scores_second_only = False  # of two classes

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
            if not texts and not self.view.numeric:
                raise InputError(
                    f"the ONNX model takes numbers, and some of {listing(self.view.names, 20)} hold text. "
                    "List the columns that it reads, in order, under `inputs`"
                )
        elif len(dimensions) == 4:
            self.view = self.setup.network_view(own.rows)
            self._channels_last = dimensions[1] != own.rows.inputs[PIXELS].shape[3] == dimensions[3]
        else:
            self.view = self.setup.flat_view(own.rows)
        self._session = open_session(self.model.SerializeToString())
        outputs = self._run(own.rows[:16])
        self._output = _place_of_scores(outputs, len(self._gather))
        self._scores_second_only = outputs[self._output].shape[1:] != (len(self._gather),)
        # From all over the table, since a single logit may well lie in 0..1 on the first few rows.
        probe = self._output_for(own.rows[:: 1 + len(own) // _PROBED_ROWS])
        self._gives_logits = bool(((probe < -1e-4) | (probe > 1 + 1e-4)).any())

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
        typed = {name: feed.astype(kind) for name, feed, kind in zip(self._inputs, feeds, kinds, strict=True)}
        # A model that squeezes its output gives a bare number for one row.
        return [np.atleast_1d(output) for output in self._session.run(None, typed)]

    def _output_for(self, rows: Rows) -> Array:
        parts = [self._run(batch)[self._output].reshape(len(batch), -1) for batch in rows.batches(256)]
        return np.concatenate(parts)

    def calibrate(self, lesson: Lesson, rng: np.random.Generator) -> None:
        raise InputError("an ONNX model cannot be retrained; use --strategy tuned")

    def scores(self, rows: Rows) -> Array:
        output = self._output_for(rows)
        if self._scores_second_only:  # the softmax of 0 and a logit is its sigmoid
            first = np.zeros_like(output) if self._gives_logits else 1 - output
            output = np.hstack([first, output])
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
        if self._scores_second_only:
            second = graph.op("Reshape", output, integers(-1, 1))
            first = graph.filled(1, 0.0) if self._gives_logits else graph.op("Sub", 1.0, second)
            output = graph.op("Concat", first, second, axis=1)
        return graph.op("MatMul", graph.op("Softmax", output) if self._gives_logits else output, self._gather), None
