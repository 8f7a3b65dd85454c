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
from hmr_common.kinds.catalogue import kind_of
from hmr_common.model import joint
from hmr_common.model.arrays import Feed, Layers
from hmr_common.model.bundle import Bundle
from hmr_common.model.categories import known_categories
from hmr_common.model.gate import FLOOR, LEAST_LOG_SAY
from hmr_common.model.head import Head
from hmr_common.model.parts import Published, mixing_of, with_the_joint_model
from hmr_common.model.scoring import SCORE_STEPS, class_numbers, log_class_weights, log_size
from hmr_common.model.site import SiteFormula, is_site_model
from hmr_common.rows import NUMBERS, TEXTS, Array
from hmr_common.schema import Column, Notation, Schema
from hmr_common.storage import files

PARTIES = "parties"
_MOST_WORDS = 4  # whose case is varied one by one, which makes up to 81 spellings
Bases = dict[str, dict[str, str]]  # by digest, the names of a base's outputs


def _features(graph: Graph, sources: Sequence[Feed], bases: Bases) -> str:
    return graph.op("Concat", *(graph.columns(bases[s.base][EMBEDDING], s.columns) for s in sources), axis=1)


def _logits(graph: Graph, layers: Layers, features: str) -> str:
    logits = graph.affine(features, *layers[0])
    for layer in layers[1:]:
        logits = graph.affine(graph.op("Relu", logits), *layer)
    return logits


def _head(graph: Graph, head: Head, scores: str, bases: Bases) -> str:
    logits = _logits(graph, head.layers, _features(graph, head.sources, bases))
    own = range(len(head.output_bias) - 1)
    from_base = graph.op("Mul", graph.op("Log", graph.op("Add", scores, head.FLOOR)), 1 - head.blend)
    mixed = graph.op("Softmax", graph.op("Add", graph.op("Mul", graph.columns(logits, own), head.blend), from_base))
    return graph.op("Mul", mixed, graph.op("ReduceSum", graph.columns(graph.op("Softmax", logits), own), integers(1)))


def _ungated(graph: Graph, model: Published, bases: Bases) -> str:
    """As `Scorer.ungated`."""
    scores = graph.op("Clip", bases[model.manifest.base][SCORES], 0.0, 1.0)
    scores = _head(graph, model.head, scores, bases) if model.head else scores
    if not model.manifest.class_weights:
        return scores
    weighted = graph.op("Mul", scores, np.array(model.manifest.class_weights))
    before, after = (graph.op("ReduceSum", each, integers(1)) for each in (scores, weighted))
    return graph.op("Div", graph.op("Mul", weighted, before), graph.op("Add", after, 1e-12))


def _log_say(graph: Graph, model: Published, mixing: Sequence[float], bases: Bases) -> str:
    """As `Scorer._log_say`."""
    base = scores = graph.op("Clip", bases[model.manifest.base][SCORES], 0.0, 1.0)
    gates = []
    if gate := model.gate:
        logits = _logits(graph, gate.layers, _features(graph, gate.sources, bases))
        count = len(model.manifest.classes)
        own = graph.columns(logits, range(count))
        scores = graph.op("Softmax", own)
        foreign = graph.columns(logits, range(count, len(gate.layers[-1][1])))
        gates = [graph.op("Sub", *(graph.op("ReduceLogSumExp", side, integers(1)) for side in (own, foreign)))]
        gates += [bases[gate.trees][EMBEDDING]] if gate.trees else []
    evidence = [*(graph.op("Log", graph.op("Add", each, FLOOR)) for each in (base, scores)), *gates]
    weighted = (graph.op("Mul", kind, float(weight)) for kind, weight in zip(evidence, mixing, strict=False))
    return graph.op("Sum", *weighted, log_size(model.manifest))


def _over_all_classes(graph: Graph, scores: str, known: Array, count: int, unknown: float) -> str:
    """A class that the party does not know reads an added last column."""
    places = np.full(count, len(known))
    places[known] = np.arange(len(known))
    return graph.columns(graph.op("Pad", scores, integers(0, 0, 0, 1), unknown), places)


def _says(graph: Graph, log_says: Sequence[str], classes: Sequence[Array], count: int) -> tuple[list[str], list[str]]:
    """Each party's say for its own classes, and the same over all the classes."""
    top = graph.op("Max", *(graph.op("ReduceMax", log_say, integers(1)) for log_say in log_says))
    says = [graph.op("Exp", graph.op("Max", graph.op("Sub", log_say, top), LEAST_LOG_SAY)) for log_say in log_says]
    return says, [_over_all_classes(graph, say, known, count, 0.0) for say, known in zip(says, classes, strict=True)]


def _joint_factors(graph: Graph, model: joint.Joint, says: Sequence[str], count: int, bases: Bases) -> str:
    """As `Scorer._joint_factors`, from each party's say over all the classes, without class weights."""
    total = graph.op("Sum", *says)
    known = graph.columns(graph.op("Div", total, graph.op("ReduceSum", total, integers(1))), model.classes)
    features = _features(graph, model.sources, bases)
    trusted = graph.op("Mul", graph.op("Log", graph.op("Add", known, joint.FLOOR)), model.trust)
    logits = graph.op("Sum", trusted, *(_logits(graph, layers, features) for layers in model.members))
    mixed = graph.op("Mul", graph.op("Softmax", logits), graph.op("ReduceSum", known, integers(1)))
    factors = graph.op("Div", mixed, graph.op("Max", known, 1e-30))
    return _over_all_classes(graph, factors, np.array(model.classes), count, 1.0)


def _gated(graph: Graph, bundle: Bundle, mixing: Sequence[float], bases: Bases) -> list[str]:
    """As `Scorer._gated`."""
    models, count = bundle.models, len(bundle.schema.classes)
    classes = [class_numbers(bundle.schema, model.manifest) for model in models]
    log_says = [_log_say(graph, model, mixing, bases) for model in models]
    says, spread = _says(graph, log_says, classes, count)
    total = graph.op("Sum", *spread)
    if (holder := with_the_joint_model(models)) and holder.joint:
        plain = [graph.op("Sub", say, log_class_weights(m.manifest)) for say, m in zip(log_says, models, strict=True)]
        plain_says = _says(graph, plain, classes, count)[1]
        total = graph.op("Mul", total, _joint_factors(graph, holder.joint, plain_says, count, bases))
    per_most = graph.op("Div", total, graph.op("Max", *spread, 1e-30))
    factor = graph.op("Div", per_most, graph.op("ReduceSum", total, integers(1)))
    return [graph.op("Mul", say, graph.columns(factor, known)) for say, known in zip(says, classes, strict=True)]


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
    """Each party's scores over all the classes."""
    schema = bundle.schema
    bases = {base: graph.include(inspect_base(bundle.parts[base]), inputs) for base in bundle.bases}
    classes, count = [class_numbers(schema, model.manifest) for model in bundle.models], len(schema.classes)
    if mixing := mixing_of(bundle.models):
        each = _gated(graph, bundle, mixing, bases)
    else:
        each = [_ungated(graph, model, bases) for model in bundle.models]

    def spread(scores: str, known: Array) -> str:
        rounded = graph.op("Div", graph.op("Round", graph.op("Mul", scores, SCORE_STEPS)), SCORE_STEPS)
        return _over_all_classes(graph, rounded, known, count, -1.0)  # below every real score

    offers = list(map(spread, each, classes))
    if not is_site_model(bundle.models):
        return offers
    formula = SiteFormula.of(bundle.models, schema)
    own_base = spread(_ungated(graph, bundle.models[formula.own], bases), classes[formula.own])
    return formula.offers(graph, offers, own_base, count, SCORE_STEPS)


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
        known = known_categories(bundle)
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
