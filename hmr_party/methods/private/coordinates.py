"""A row as a vector of bounded length. It is made from the schema alone, so it is the same at every party."""

import math

import numpy as np

from hmr_common.errors import InputError
from hmr_common.graphs.building import Graph
from hmr_common.graphs.runtime import batch_size, open_session
from hmr_common.kinds.catalogue import kind_of
from hmr_common.rows import NUMBERS, TEXTS, VECTORS, Array, Rows
from hmr_common.schema import Column, Schema

MOST_FEATURES = 4096


def _codes(column: Column) -> dict[str, int]:
    """Case does not tell categories apart."""
    keys = list(dict.fromkeys(category.lower() for category in column.categories))
    forms = (str, str.lower, str.upper, str.title, str.capitalize)
    return {form(category): keys.index(category.lower()) for category in column.categories for form in forms}


class Coordinates:
    """First the `amounts` (numbers or pixels, each in [-1, 1]), then the categories' `flags`, then the `vectors`."""

    def __init__(self, schema: Schema) -> None:
        self._schema, self.kind = schema, kind_of(schema)
        self._pixels = schema.image is not None and schema.encoder is None
        amounts = self.kind.emit_public_view(self.kind.graph())[1] if self._pixels else len(schema.numbers)
        flags = sum(len(set(_codes(column).values())) for column in schema.texts)
        self.embeddings = max(len(schema.prose), 1) if schema.encoder else 0  # in each row
        self.width = amounts + flags + (self.embeddings * schema.encoder.width if schema.encoder else 0)
        self.amounts, self.flags = slice(0, amounts), slice(amounts, amounts + flags)
        self.vectors = slice(amounts + flags, self.width)
        self.reach = math.sqrt(amounts + len(schema.texts) + self.embeddings)  # no row is longer
        if self.width > MOST_FEATURES:
            raise InputError(
                f"the declared columns make {self.width:,} features, and a private run takes {MOST_FEATURES:,}; "
                "declare fewer columns or categories"
            )

    def emit(self, graph: Graph, fill: Array) -> str:
        """`fill` has a value for each feature, which stands in for a missing number."""
        schema, parts = self._schema, []
        if self._pixels:
            parts.append(graph.op("Sub", graph.op("Mul", self.kind.emit_public_view(graph)[0], 2.0), 1.0))
        if schema.numbers:
            low, high = np.array([column.bounds for column in schema.numbers]).T
            scaled = graph.op("Div", graph.op("Sub", NUMBERS, (low + high) / 2), (high - low) / 2)
            clipped = graph.op("Clip", scaled, -1.0, 1.0)
            parts.append(graph.op("Where", graph.op("IsNaN", NUMBERS), fill[self.amounts], clipped))
        parts += [graph.one_hot(graph.columns(TEXTS, [at]), _codes(column)) for at, column in enumerate(schema.texts)]
        return graph.op("Concat", *parts, *([VECTORS] if self.embeddings else []), axis=1)

    def __call__(self, rows: Rows) -> Array:
        """With NaN for a missing number."""
        graph = self.kind.graph()
        session = open_session(
            graph.finish({"view": self.emit(graph, np.full(self.width, np.nan))}).SerializeToString()
        )
        batches = (session.run(None, batch.inputs)[0] for batch in rows.batches(batch_size(rows)))
        return np.concatenate([np.zeros((0, self.width)), *batches])

    def scales(self, variances: Array) -> Array:
        """What to divide each feature by, so that a number weighs about as much as a category, whatever its bounds."""
        scales = np.ones(self.width)
        scales[self.amounts] = 2 * np.sqrt(variances[self.amounts])
        return scales
