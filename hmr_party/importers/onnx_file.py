"""A user's ONNX file. It cannot be retrained, so it takes part under `tuned` only."""

import copy
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from hmr_common.errors import InputError
from hmr_common.graphs.building import IR_VERSION, OPSET, Graph, integers
from hmr_common.graphs.runtime import open_session
from hmr_common.model.arrays import softmax
from hmr_common.rows import Array, Labelled, Rows
from hmr_common.settings import Expects
from hmr_party.importers.gaps import emit_guarded, fill_gaps, usual_cells
from hmr_party.importers.image_input import FLAT, PLANES, ImageInput
from hmr_party.importers.opsets import for_any_batch, for_any_category, without_gelu
from hmr_party.importers.raw import RawColumns, output_targets
from hmr_party.learners.base import CannotExport, Given, Learner, Lesson, Setup, gather_classes

_PROBED_ROWS, _PROBED_IMAGES = 2000, 100
# In the metadata of a model that HMR converted itself: what it was, and what its file said of its input.
CONVERTED_FROM, EXPECTS = "hmr.converted_from", "hmr.expects"
_READ_GAPS = ("IsNaN", "Imputer", "LabelEncoder", "OneHotEncoder", "TreeEnsembleClassifier", "TreeEnsembleRegressor")


def load_onnx(path: Path) -> onnx.ModelProto:
    try:
        return with_plain_outputs(onnx.load(path))
    except (DecodeError, OSError, onnx.checker.ValidationError) as error:
        raise InputError(f"cannot read {path} as ONNX: {error}") from None


def with_plain_outputs(model: onnx.ModelProto) -> onnx.ModelProto:
    """Turn class-to-score dictionaries back into a matrix."""
    for node in [node for node in model.graph.node if node.op_type == "ZipMap"]:
        model.graph.node.remove(node)
        for output in (output for output in model.graph.output if output.name == node.output[0]):
            output.CopyFrom(onnx.helper.make_tensor_value_info(node.input[0], onnx.TensorProto.FLOAT, [None, None]))
    model.ir_version = min(model.ir_version, IR_VERSION + 1)
    return model


def _inputs_of(model: onnx.ModelProto) -> dict[str, Any]:
    constants = {tensor.name for tensor in model.graph.initializer}
    return {value.name: value.type.tensor_type for value in model.graph.input if value.name not in constants}


def _metadata(model: onnx.ModelProto, key: str) -> str:
    return next((entry.value for entry in model.metadata_props if entry.key == key), "")


def input_shape(model: onnx.ModelProto) -> list[int]:
    """Give the shape of its first input, with 0 for a size that may vary."""
    return [max(size.dim_value, 0) for kind in list(_inputs_of(model).values())[:1] for size in kind.shape.dim]


def declared_images(model: onnx.ModelProto) -> Expects:
    """Give what the shape and type of its input say of the images that it takes."""
    shape = input_shape(model)[1:]
    stated: dict[str, Any] = {}
    if len(shape) == 2:
        stated = {"size": shape, "channels": 1}
    elif len(shape) == 3 and shape[0] in (1, 3):
        stated = {"size": shape[1:], "channels": shape[0], "layout": "first"}
    elif len(shape) == 3 and shape[2] in (1, 3):
        stated = {"size": shape[:2], "channels": shape[2], "layout": "last"}
    if not all(stated.get("size", ())):
        del stated["size"]
    if any(kind.elem_type == onnx.TensorProto.UINT8 for kind in _inputs_of(model).values()):
        stated["range"] = (0, 255)
    noted = Expects.model_validate_json(_metadata(model, EXPECTS) or "{}")
    return Expects.parse(stated, "the model's input").over(noted)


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
    _drops_channel = False  # it takes grey images as (n, height, width)

    def __init__(self, setup: Setup, model: onnx.ModelProto) -> None:
        super().__init__(setup)
        setup.options({})
        converted_from = _metadata(model, CONVERTED_FROM)
        if not setup.settings.classes and not converted_from:
            raise InputError("an ONNX model needs `classes`: the label of each of its outputs, in order")
        self.name = converted_from or self.name
        self.model = model
        if setup.kind.has_raw_columns:
            self.model = copy.deepcopy(model)
            for_any_category(self.model)
        self._targets = output_targets(setup, setup.settings.classes or setup.classes)
        self._gather = gather_classes(self._targets, setup.reserved)
        self._inputs = _inputs_of(model)
        self._session: Any = None

    @property
    def output_classes(self) -> Array:
        return self._targets

    def _raw_columns(self, own: Rows) -> RawColumns:
        view = RawColumns(self.setup, list(self._inputs) if len(self._inputs) > 1 else ())
        texts = [name for name, kind in self._inputs.items() if kind.elem_type == onnx.TensorProto.STRING]
        fed = zip(view.names, itertools.cycle(self._inputs), strict=False)
        view.read_flags(own, [name for name, feed in fed if feed not in texts])
        if not texts and not view.numeric:
            raise view.takes_no_text()
        view.fills = usual_cells(view, self.setup, own)
        return view.expecting(self.setup.settings.expects)

    def _fill_gaps(self, view: RawColumns, own: Rows) -> None:
        """A gap can pass unnoticed through an integer or a ReLU, so only a model that looks for gaps is given any."""
        if not any(node.op_type in _READ_GAPS for node in self.model.graph.node):
            return
        fed = zip(view.names, itertools.cycle(self._inputs.values()), strict=False)
        whole = {name for name, kind in fed if onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type).kind in "biu"}
        always = {name: fill for name, fill in view.fills.items() if name in whole}
        fill_gaps(view, self.setup, own, self._output_for)
        view.fills = {**view.fills, **always}

    def train(self, own: Labelled, rng: np.random.Generator) -> None:
        setup, shape = self.setup, input_shape(self.model)
        self._batch = shape[0] if shape else 0  # 0 where it takes any number of rows
        if setup.kind.has_raw_columns:
            self.view = self._raw_columns(own.rows)
        elif setup.kind.has_columns:
            self.view = setup.flat_view(own.rows)
        else:
            assert setup.schema.image
            is_flat = len(shape) < 3
            expects = (setup.settings.expects or Expects()).over(declared_images(self.model))
            self.view = ImageInput(setup.schema.image, expects.over(FLAT if is_flat else PLANES), is_flat)
        self._drops_channel = isinstance(self.view, ImageInput) and len(shape) == 3
        self._session = open_session(self.model.SerializeToString())
        outputs = self._run(own.rows[:16])
        self._output = _place_of_scores(outputs, len(self._gather))
        self._scores_second_only = outputs[self._output].shape[1:] != (len(self._gather),)
        if isinstance(self.view, RawColumns):
            self._fill_gaps(self.view, own.rows)
        # From all over the table, since a single logit may well lie in 0..1 on the first few rows.
        probed = _PROBED_ROWS if setup.kind.has_columns else _PROBED_IMAGES
        probe = self._output_for(own.rows[:: 1 + len(own) // probed])
        self._gives_logits = bool(((probe < -1e-4) | (probe > 1 + 1e-4)).any())

    def _run(self, rows: Rows) -> list[Array]:
        if self._batch and len(rows) != self._batch:
            padded = rows[np.arange(len(rows) + -len(rows) % self._batch) % len(rows)]
            outputs = zip(*map(self._run, padded.batches(self._batch)), strict=True)
            return [np.concatenate(parts)[: len(rows)] for parts in outputs]
        if isinstance(self.view, RawColumns) and len(self._inputs) > 1:
            feeds = [column[:, None] for column in self.view.each(rows).values()]
        elif isinstance(self.view, ImageInput) and self._drops_channel:
            feeds = [self.view(rows).reshape(-1, *self.view.size)]
        else:
            feeds = [np.asarray(self.view(rows))]
        kinds = [onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type) for kind in self._inputs.values()]
        typed = {name: feed.astype(kind) for name, feed, kind in zip(self._inputs, feeds, kinds, strict=True)}
        # A model that squeezes its output gives a bare number for one row.
        return [np.atleast_1d(output) for output in self._session.run(None, typed)]

    def _output_for(self, rows: Rows) -> Array:
        size = 256 if self.setup.kind.has_columns else 32
        parts = [self._run(batch)[self._output].reshape(len(batch), -1) for batch in rows.batches(size)]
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
        if isinstance(self.view, ImageInput) and self._drops_channel:
            feeds = [graph.op("Reshape", feeds[0], integers(-1, *self.view.size))]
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
        scores = graph.op("MatMul", graph.op("Softmax", output) if self._gives_logits else output, self._gather)
        return emit_guarded(graph, scores, self.setup), None
