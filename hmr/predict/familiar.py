"""Rows to predict for, with notes on what in them the model cannot use."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hmr_common.data.dataset import Query
from hmr_common.data.embedding import Embedding
from hmr_common.data.readers.columns import find
from hmr_common.errors import listing
from hmr_common.kinds.reading import queries
from hmr_common.names import tidy
from hmr_common.rows import NUMBERS, TEXTS, Array, Rows
from hmr_common.schema import Column, Schema
from hmr_common.settings import Reading


def checked_queries(
    data: Any,
    schema: Schema,
    known: Sequence[set[str]],
    reading: Reading,
    notes: list[str],
    keep: Sequence[str] = (),
    labelled: bool = False,
    embedding: Embedding | None = None,
) -> Iterator[Query]:
    """As `queries`. `known` is from `known_categories`, or empty where the model is not at hand."""
    # A model from the first release may spell a category with the odd spaces that the reader now evens out.
    as_learned = [_odd_spellings(own) for own in known]
    unknown: list[Counter[str]] = [Counter() for _ in known]
    filled, rows = np.zeros(len(schema.numbers) + len(schema.texts), bool), 0
    for batch in queries(data, schema, reading, notes, keep, labelled, embedding):
        rows += len(batch.rows)
        filled |= _filled_columns(batch.rows, schema)
        for place, own in enumerate(known):
            cells = batch.rows.inputs[TEXTS][:, place]
            if as_learned[place]:
                cells[:] = [as_learned[place].get(cell, cell) for cell in cells]
            if own:
                _count_unknown(unknown[place], Counter(cells), own)
        yield batch
    source = data if isinstance(data, str | Path) else "the table"
    if rows > 1:
        _note_empty_columns(filled, schema, reading, source, notes)
    _note_unknown_categories(unknown, rows, schema, source, notes)


def _odd_spellings(categories: set[str]) -> dict[str, str]:
    return {tidy(text): text for text in sorted(categories) if text == text.strip() and tidy(text) not in categories}


def _filled_columns(rows: Rows, schema: Schema) -> Array:
    """Which have any cell: the numbers, and then the texts."""
    present = [np.zeros((len(rows), 0), bool)]
    present += [~np.isnan(rows.inputs[NUMBERS])] if schema.numbers else []
    present += [rows.inputs[TEXTS] != ""] if schema.texts else []
    return np.asarray(np.hstack(present).any(axis=0))


def _note_empty_columns(filled: Array, schema: Schema, reading: Reading, source: object, notes: list[str]) -> None:
    lacked = [reading.rename.get(name, name) for name in reading.lacks]
    empty = [c.name for c, full in zip([*schema.numbers, *schema.texts], filled, strict=True) if not (full or c.sparse)]
    if empty := [name for name in empty if find(name, lacked) is None]:
        notes.append(
            f"{source}: every cell of column {listing(empty)} is missing, so the predictions may be worse. "
            "If that is expected, list it with --lacks"
        )


def _note_unknown_categories(
    unknown: Sequence[Counter[str]], rows: int, schema: Schema, source: object, notes: list[str]
) -> None:
    for column, counts in zip(schema.texts, unknown, strict=False):
        if _more_than_in_training(counts.total(), rows, column):
            examples = listing([text for text, _ in counts.most_common() if text], 5)
            notes.append(
                f"{source}, column {column.name!r}: {counts.total():,} row(s) have a category that the model does not "
                f"know, such as {examples}. Check the spelling; those rows are predicted without it"
            )


def _count_unknown(counts: Counter[str], cells: Counter[str], known: set[str]) -> None:
    """So that memory stays constant, all but the first hundred categories are counted together, under ""."""
    for text, count in cells.items():
        if text and text not in known:
            counts[text if text in counts or len(counts) < 100 else ""] += count


def _more_than_in_training(count: int, rows: int, column: Column) -> bool:
    """A model leaves out rare categories, so some are expected. Their count is about Poisson: allow two deviations."""
    expected = column.rare_share * rows
    return count > expected + 2 * math.sqrt(expected)
