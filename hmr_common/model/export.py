"""The combined model as one ONNX graph that needs nothing but a runtime."""

import json

import numpy as np
import onnx
from onnx import TensorProto, helper

from hmr_common.kinds.catalogue import kind_of
from hmr_common.model.bundle import Bundle
from hmr_common.model.graphs import Graph, integers
from hmr_common.model.inspection import inspect_base
from hmr_common.model.parts import Head
from hmr_common.model.runtime import EMBEDDING, SCORES
from hmr_common.model.scoring import SCORE_STEPS, class_numbers


def _head(graph: Graph, head: Head, scores: str, bases: dict[str, dict[str, str]]) -> str:
    joint = graph.op("Concat", *(graph.columns(bases[s.base][EMBEDDING], s.columns) for s in head.sources), axis=1)
    hidden = graph.op("Relu", graph.affine(joint, head.hidden, head.hidden_bias))
    logits = graph.affine(hidden, head.output, head.output_bias)
    own = range(len(head.output_bias) - 1)
    from_base = graph.op("Mul", graph.op("Log", graph.op("Add", scores, head.FLOOR)), 1 - head.blend)
    mixed = graph.op("Softmax", graph.op("Add", graph.op("Mul", graph.columns(logits, own), head.blend), from_base))
    return graph.op("Mul", mixed, graph.op("ReduceSum", graph.columns(graph.op("Softmax", logits), own), integers(1)))


def to_onnx(bundle: Bundle) -> onnx.ModelProto:
    schema = bundle.schema
    graph = kind_of(schema).graph()
    bases = {
        base: graph.include(inspect_base(bundle.parts[base]), {name: name for name in graph.shapes})
        for base in dict.fromkeys(base for model in bundle.models for base in model.bases)
    }
    spread = []
    for model in bundle.models:
        scores = graph.op("Clip", bases[model.manifest.base][SCORES], 0.0, 1.0)
        scores = _head(graph, model.head, scores, bases) if model.head else scores
        scores = graph.op("Div", graph.op("Round", graph.op("Mul", scores, SCORE_STEPS)), SCORE_STEPS)
        # A class that the party does not know reads an added last column, below every real score.
        known = class_numbers(schema, model.manifest)
        places = np.full(len(schema.classes), len(known))
        places[known] = np.arange(len(known))
        spread.append(graph.columns(graph.op("Pad", scores, integers(0, 0, 0, 1), -1.0), places))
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
    metadata = {
        "format": 1,
        "classes": schema.classes,
        "parties": parties,
        "numbers": [column.name for column in schema.numbers],
        "dates": [column.name for column in schema.numbers if column.type == "date"],
        "texts": [column.name for column in schema.texts],
        "missing": {column.name: column.missing for column in schema.columns if column.missing},
    }
    helper.set_model_props(exported, {key: json.dumps(value) for key, value in metadata.items()})
    return exported
