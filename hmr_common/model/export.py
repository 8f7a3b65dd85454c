"""The combined model as one ONNX graph that needs nothing but a runtime."""

import json
from collections.abc import Mapping, Sequence
from itertools import product, zip_longest
from pathlib import Path

import numpy as np
import onnx
import pyarrow as pa
from onnx import TensorProto, helper

from hmr_common.data.cells.booleans import TRUTH, with_booleans
from hmr_common.data.cells.plan import date_limits, plan_for
from hmr_common.data.cells.rules import MISSING, numeric_codes
from hmr_common.graphs.building import ML, Graph, integers
from hmr_common.graphs.inspection import inspect_base
from hmr_common.graphs.runtime import EMBEDDING, SCORES
from hmr_common.graphs.tracing import Traced
from hmr_common.kinds.catalogue import kind_of
from hmr_common.model.arrays import Feed, log_sum_exp, softmax
from hmr_common.model.bundle import Bundle
from hmr_common.model.formula import Formula
from hmr_common.model.parts import Manifest
from hmr_common.rows import NUMBERS, TEXTS, Array
from hmr_common.schema import Column, Notation, Schema
from hmr_common.storage import files

PARTIES = "parties"
_MOST_WORDS = 4  # whose case is varied one by one, which makes up to 81 spellings


softmax.register(Traced, lambda logits: logits.op("Softmax"))
log_sum_exp.register(Traced, lambda logits: logits.op("ReduceLogSumExp", integers(1), width=1))


class _Tracer(Formula):
    """The formula as nodes of a graph, into which it copies the bundle's bases."""

    def __init__(self, graph: Graph, bundle: Bundle, inputs: Mapping[str, str]) -> None:
        super().__init__(bundle.schema)
        self._graph = graph
        self._outputs = {base: graph.include(inspect_base(bundle.parts[base]), inputs) for base in bundle.bases}

    def zeros(self, width: int, kind: type = np.float32) -> Traced:
        return Traced(self._graph, self._graph.filled(width, 0.0), width)

    def base_scores(self, manifest: Manifest) -> Traced:
        return Traced(self._graph, self._outputs[manifest.base][SCORES], len(manifest.classes)).clip(0, 1)

    def embedding(self, source: Feed) -> Traced:
        columns = self._graph.columns(self._outputs[source.base][EMBEDDING], source.columns)
        return Traced(self._graph, columns, len(source.columns))


def _numbers(graph: Graph, schema: Schema) -> str:
    """As in predicting: codes for missing cells and infinities are missing, offsets go, and dates keep to limits."""
    columns = schema.numbers
    cells = graph.floats(NUMBERS)
    absent = graph.op("IsInf", cells)
    for codes in zip_longest(*(numeric_codes(column.missing) for column in columns), fillvalue=np.nan):
        absent = graph.op("Or", absent, graph.op("Equal", cells, np.array(codes)))
    if any(column.offset for column in columns):
        # A graph's constants are float32, so each offset is the sum of three, with 24 bits in each.
        exact, rest = NUMBERS, np.array([column.offset for column in columns])
        for _ in range(3):
            part = rest.astype(np.float32)
            exact, rest = graph.op("Sub", exact, graph.op("Cast", part, to=TensorProto.DOUBLE)), rest - part
        cells = graph.floats(exact)
    if any(column.date_limits for column in columns):
        first, last = date_limits(schema)
        cells = graph.op("Where", graph.op("Less", cells, first), first, cells)
        cells = graph.op("Where", graph.op("Less", last, cells), last, cells)
    return graph.op("Where", absent, np.nan, cells)


def _in_any_case(text: str) -> set[str]:
    """With each of its first words in lower, upper or title case, as in "Type 2 DM"."""
    words = text.split(" ", _MOST_WORDS - 1)
    return {text, *map(" ".join, product(*({word.lower(), word.upper(), word.title()} for word in words)))}


def _texts(graph: Graph, columns: Sequence[Column], known: Sequence[set[str]]) -> str:
    """This operator set cannot edit text, so each column has a table of the usual other spellings."""
    read = []
    for place, (column, categories) in enumerate(zip(columns, known, strict=True)):
        written = {*MISSING, *column.missing, *categories, "NaN", "NaT"}
        written |= {case(text) for text in (*MISSING, *column.missing) for case in (str.upper, str.title)}
        written |= {form for text in (*column.categories, *column.recode) for form in _in_any_case(text)}
        written |= {form for text in TRUTH for form in _in_any_case(text) if column.booleans}
        written |= {text + zeros for text in written if text.lstrip("-").isdigit() for zeros in (".0", ".00", ",0")}
        written |= {text.replace(" ", "\N{NO-BREAK SPACE}") for text in written}
        others = sorted(written - (set() if column.booleans else categories - MISSING - set(column.recode)))
        plan = plan_for(column.but(odd_spaces=True), column.notation or Notation(), semicolons=False)
        meant = plan.read(pa.array(others)).tolist()
        cells = graph.columns(TEXTS, [place])
        table = {"keys_strings": others, "values_int64s": list(range(len(others))), "default_int64": -1}
        found = graph.op("LabelEncoder", cells, domain=ML, **table)
        respelt = graph.op("Gather", np.array(meant, object), found)
        read.append(graph.op("Where", graph.op("Less", found, integers(0)), cells, respelt))
    return graph.op("Concat", *read, axis=1)


def _offers(graph: Graph, bundle: Bundle, inputs: Mapping[str, str]) -> list[str]:
    """Each party's scores over all the classes. Where it offers none it has -1, which is below every real score."""
    formula = _Tracer(graph, bundle, inputs)
    nothing, names = formula.zeros(len(bundle.schema.classes)) - 1, []
    for scores, classes in zip(*formula.offers(bundle.models), strict=True):
        offer = nothing.copy()
        offer[:, classes] = scores
        names.append(offer.name)
    return names


def scoring_graph(bundle: Bundle, classes: Array) -> onnx.ModelProto:
    """For rows that are already read. For each of those classes, it gives the highest score and the party behind it."""
    graph = kind_of(bundle.schema).graph()
    offers = _offers(graph, bundle, {name: name for name in graph.shapes})
    stacked = graph.op("Concat", *(graph.op("Unsqueeze", offer, integers(2)) for offer in offers), axis=2)
    best = graph.op("ReduceMax", stacked, integers(2), keepdims=0)
    parties = graph.floats(graph.op("ArgMax", stacked, axis=2, keepdims=0))
    return graph.finish({SCORES: graph.columns(best, classes), PARTIES: graph.columns(parties, classes)})


def _metadata(bundle: Bundle, parties: list[str]) -> dict[str, object]:
    schema = bundle.schema
    metadata: dict[str, object] = {
        "format": 1,
        "version": bundle.version,
        "digest": bundle.digest,
        "classes": schema.classes,
        "parties": parties,
        "numbers": [column.name for column in schema.numbers],
        "dates": [column.name for column in schema.numbers if column.type == "date"],
        "durations": [column.name for column in schema.numbers if column.type == "duration"],
        "texts": [column.name for column in schema.texts],
        "missing": {column.name: column.missing for column in schema.columns if column.missing},
    }
    if recode := {column.name: column.recode for column in schema.numbers if column.recode}:
        metadata["recode"] = recode  # for the caller to apply; the graph recodes only text
    if schema.encoder:
        metadata |= {"encoder": schema.encoder.model_dump(), "prose": [column.name for column in schema.prose]}
    return metadata


def to_onnx(bundle: Bundle) -> onnx.ModelProto:
    schema = bundle.schema
    graph = kind_of(schema).graph()
    inputs = {name: name for name in graph.shapes}
    if schema.numbers:
        inputs[NUMBERS] = _numbers(graph, schema)
    if schema.texts:
        known = bundle.categories
        inputs[TEXTS] = _texts(graph, with_booleans(schema, known).texts, known)
    spread = _offers(graph, bundle, inputs)
    best = graph.op("Max", *spread)
    winner = graph.op("ArgMax", best, axis=1, keepdims=1)
    offers = graph.op("Concat", *(graph.op("GatherElements", scores, winner, axis=1) for scores in spread), axis=1)
    parties = [model.manifest.party for model in bundle.models]
    outputs = {
        "label": graph.op("Gather", np.array(schema.classes, object), graph.op("Squeeze", winner, integers(1))),
        "scores": best,
        "party": graph.op("Gather", np.array(parties, object), graph.op("ArgMax", offers, axis=1, keepdims=0)),
    }
    exported = graph.finish(outputs, {"label": TensorProto.STRING, "party": TensorProto.STRING})
    if any(column.offset for column in schema.numbers):  # float32 cannot hold such a column
        numbers = next(each for each in exported.graph.input if each.name == NUMBERS)
        numbers.type.tensor_type.elem_type = TensorProto.DOUBLE
    metadata = _metadata(bundle, parties)
    exported.model_version = bundle.version
    helper.set_model_props(exported, {key: json.dumps(value) for key, value in metadata.items()})
    return exported


def write_onnx(bundle: Bundle, path: Path) -> list[Path]:
    """The model, and beside it the files of any encoder that the bundle holds. Returns what was written."""
    contents = {path: to_onnx(bundle).SerializeToString()}
    contents |= {path.with_name(f"{path.stem}.{name}"): content for name, content in bundle.encoder_files.items()}
    for target, content in contents.items():
        files.write(target, content)
    return list(contents)
