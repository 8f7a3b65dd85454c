"""The figures that only a party's own report has: three models on its own held-back rows."""

from typing import Any

import numpy as np

from hmr.predict.metrics import Confusion, quality
from hmr_common.rows import Array
from hmr_common.schema import Schema
from hmr_party.state.own_scores import OwnScores


def own_rows(scores: OwnScores, schema: Schema) -> dict[str, Any]:
    classes = np.array(schema.classes, object)
    true = classes[scores.y]

    def figures(probabilities: Array) -> dict[str, Any]:
        confusion = Confusion().add(true, classes[probabilities.argmax(axis=1)])
        by_class = {"classes": confusion.details()["classes"]}
        return confusion.figure() | quality(true, probabilities, schema.classes) | by_class

    return {"party": scores.party} | {name: figures(scores.probabilities[name]) for name in ("own", "final", "site")}
