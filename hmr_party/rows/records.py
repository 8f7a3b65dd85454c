"""A row as a reviewer is shown it: the cells that would be sent."""

import numpy as np

from hmr_common.data.dataset import Dataset
from hmr_common.names import column_key
from hmr_common.rows import NUMBERS, TEXTS, Array, Rows
from hmr_common.schema import Column, Schema
from hmr_party.rows import times


def _written(number: np.float32, column: Column) -> str:
    if np.isnan(number):
        return ""
    value = float(str(number)) + column.offset  # by its shortest digits, so that 0.1 stays 0.1
    if column.type == "date":
        return times.in_words(value, is_date=True)
    return f"{value:.15g}" + " hours" * (column.type == "duration")


def as_shown(row: Rows, source: Array, schema: Schema, dataset: Dataset) -> dict[str, str]:
    """By column, with "" for a missing cell. An image has no columns."""
    cells = {c.name: _written(row.inputs[NUMBERS][0, n], c) for n, c in enumerate(schema.numbers)}
    cells |= {c.name: str(row.inputs[TEXTS][0, n]) for n, c in enumerate(schema.texts)}
    prose = {column_key(name): texts for name, texts in dataset.prose().items()} if schema.prose else {}
    place = int(np.argmax(dataset.sources == source))
    cells |= {c.name: str(prose[key][place]) for c in schema.prose if (key := column_key(c.name)) in prose}
    suffixes = {"prose": ", as an embedding"}
    return {c.name + suffixes.get(c.type, ""): cells.get(c.name, "") for c in schema.columns}
