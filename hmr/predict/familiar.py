"""Whether rows to predict for are like those that the model learned from, and the notes on those that are not."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from hmr.predict.usual import Usual
from hmr_common.data.dataset import Query, source_of
from hmr_common.data.readers.columns import find
from hmr_common.errors import listing
from hmr_common.names import tidy
from hmr_common.rows import NUMBERS, TEXTS, VECTORS, Array, Rows
from hmr_common.schema import Column, Schema
from hmr_common.settings import Reading

# Of this many ordinary cells, over half are unusual less than once in 90,000 times.
_LEAST_CELLS = 10
_LEAST_CELLS_WITH_GAPS = 30  # a column that is 80% missing is then wholly so once in 800 times
_BY_CHANCE = 0.003
_MOST_COLUMNS = 5  # that get a note each
_WITHHOLD = "With --abstain-below, such rows get no label"


class Familiar:
    """What a model knows of its columns, under one way of reading. `known` is empty if the model is not at hand."""

    def __init__(self, schema: Schema, known: Sequence[set[str]], usual: Usual, reading: Reading) -> None:
        self.schema, self.known, self.usual = schema, known, usual
        # A model from the first release may spell a category with the odd spaces that the reader now evens out.
        self.as_learned = {place: odd for place, own in enumerate(known) if (odd := _odd_spellings(own))}
        lacked = [reading.rename.get(name, name) for name in reading.lacks]
        self.columns = in_order(schema)
        self.expected = np.array([not c.sparse and find(c.name, lacked) is None for c in self.columns], bool)
        self.complete = usual.complete & self.expected[: len(schema.numbers)]
        # How many rows must lack a column before that is news. Of texts, nobody knows whether they had gaps.
        self.telling = np.full(len(self.columns), _LEAST_CELLS)
        self.telling[: len(schema.numbers)] = np.where(usual.complete, 2, _LEAST_CELLS_WITH_GAPS)


def in_order(schema: Schema) -> list[Column]:
    return [*schema.numbers, *schema.texts, *schema.prose]


def _odd_spellings(categories: set[str]) -> dict[str, str]:
    return {tidy(text): text for text in sorted(categories) if text == text.strip() and tidy(text) not in categories}


def present_cells(rows: Rows, schema: Schema) -> Array:
    """Rows x columns, `in_order`. An empty text has a vector of zeros."""
    present = [~np.isnan(rows.inputs[NUMBERS])] if NUMBERS in rows.inputs else []
    present += [rows.inputs[TEXTS] != ""] if TEXTS in rows.inputs else []
    width = schema.encoder.width if schema.encoder and schema.prose else 0
    if width:
        present.append(np.asarray(rows.inputs[VECTORS].reshape(-1, len(schema.prose), width).any(axis=2)))
    return np.concatenate(present, axis=1) if present else np.zeros((len(rows), 0), bool)


class Inspection:
    """Of one source, a batch at a time. Whether a row is far never depends on the other rows."""

    def __init__(self, familiar: Familiar, data: Any) -> None:
        self._familiar, self._schema, self._source = familiar, familiar.schema, source_of(data)
        self._rows = 0
        self._present = np.zeros(len(familiar.expected), int)
        self._unusual = np.zeros(len(self._schema.numbers), int)
        self._unknown: dict[int, Counter[str]] = {}
        self._far: Counter[int] = Counter()  # by column
        self._examples: dict[int, tuple[str, float]] = {}  # by column: where an odd cell is, and its value
        self._sparse: list[tuple[int, str]] = []  # by batch: how many rows are mostly missing, and where one is

    def far_rows(self, query: Query) -> Array:
        """Those that are empty, mostly missing, or have a far cell. It also gives categories the model's spelling."""
        inputs, present = query.rows.inputs, present_cells(query.rows, self._schema)
        self._rows += len(present)
        self._present += present.sum(axis=0)
        if self._schema.image:
            return np.zeros(len(present), bool)
        is_empty = np.asarray(~present.any(axis=1))
        if TEXTS in inputs:
            self._read_texts(inputs[TEXTS])
        return np.asarray(is_empty | self._read_numbers(query, is_empty) if NUMBERS in inputs else is_empty)

    def _read_texts(self, texts: Array) -> None:
        for place, spellings in self._familiar.as_learned.items():
            texts[:, place] = [spellings.get(cell, cell) for cell in texts[:, place]]
        for place, (known, cells) in enumerate(zip(self._familiar.known, texts.T.tolist(), strict=False)):
            if known and not known.issuperset(filter(None, cells)):
                _count_unknown(self._unknown.setdefault(place, Counter()), Counter(cells), known)

    def _read_numbers(self, query: Query, is_empty: Array) -> Array:
        numbers, usual = query.rows.inputs[NUMBERS], self._familiar.usual
        far, sparse = usual.far(numbers), usual.mostly_missing(numbers, self._familiar.complete)
        if far.any():
            for column in np.flatnonzero(far.any(axis=0)).tolist():
                if not self._far[column]:
                    self._examples[column] = self._example(query, far[:, column], column)
                self._far[column] += int(far[:, column].sum())
        if self._rows >= _LEAST_CELLS:
            unusual = usual.unusual(numbers)
            self._unusual += unusual.sum(axis=0)
            for column in set(np.flatnonzero(unusual.any(axis=0)).tolist()) - set(self._examples):
                self._examples[column] = self._example(query, unusual[:, column], column)
        if sparse.any() and (partly := sparse & ~is_empty).any():  # the reader notes the empty ones
            self._sparse.append((int(partly.sum()), query.where(int(partly.argmax()))))
        return np.asarray(far.any(axis=1) | sparse)

    def _example(self, query: Query, odd: Array, column: int) -> tuple[str, float]:
        row = int(odd.argmax())
        value = float(str(query.rows.inputs[NUMBERS][row, column]))  # by its shortest digits
        return query.where(row), value + self._schema.numbers[column].offset

    def notes(self) -> list[str]:
        return [*self._on_empty_columns(), *self._on_categories(), *self._on_numbers(), *self._on_sparse_rows()]

    def _on_empty_columns(self) -> list[str]:
        familiar, columns = self._familiar, self._familiar.columns
        empty = np.flatnonzero(familiar.expected & (self._present == 0) & (self._rows >= familiar.telling))
        if self._rows < 2 or not empty.size:
            return []
        return [
            f"{self._source}: every cell of column {listing(columns[place].name for place in empty)} is missing, "
            "so the predictions may be worse. If that is expected, list it with --lacks"
        ]

    def _on_categories(self) -> list[str]:
        return [
            f"{self._source}, column {column.name!r}: {counts.total():,} row(s) have a category that the model does "
            f"not know, such as {listing([text for text, _ in counts.most_common() if text], 5)}. "
            "Check the spelling; those rows are predicted without it"
            for place, counts in sorted(self._unknown.items())
            if _more_than_in_training(counts.total(), self._rows, column := self._schema.texts[place])
        ]

    def _on_numbers(self) -> list[str]:
        notes = {}
        for place, (where, value) in sorted(self._examples.items()):
            name, far, cells = self._schema.numbers[place].name, self._far[place], self._present[place]
            is_date = self._schema.numbers[place].type == "date"
            what = f"far from what any party had, such as {_day(value) if is_date else f'{value:.12g}'} ({where})"
            what += "" if is_date else f". Theirs were {self._familiar.usual.in_words(place)}"
            if cells >= _LEAST_CELLS and self._unusual[place] > cells / 2:
                remedy = f"If the unit differs, convert it, or give --scale '{name}=FACTOR'"
                notes[name] = f"most of its values are {what}, so the predictions may be badly wrong. {remedy}"
            elif far:
                remedy = f"Check the unit, and list any code for a missing value with --missing. {_WITHHOLD}"
                notes[name] = f"{far:,} row(s) have a value {what}. {remedy}"
        told = [f"{self._source}, column {name!r}: {note}" for name, note in list(notes.items())[:_MOST_COLUMNS]]
        if others := list(notes)[_MOST_COLUMNS:]:
            told.append(f"{self._source}: column {listing(others)} also has values far from what any party had")
        return told

    def _on_sparse_rows(self) -> list[str]:
        if not self._sparse:
            return []
        return [
            f"{self._source}: {sum(count for count, _ in self._sparse):,} row(s) lack most of the numbers that every "
            f"party always had, such as {self._sparse[0][1]}. Their answers rest on little. {_WITHHOLD}"
        ]


def _day(days: float) -> str:
    return str(np.datetime64(math.floor(days), "D"))


def _count_unknown(counts: Counter[str], cells: Counter[str], known: set[str]) -> None:
    """So that memory stays constant, all but the first hundred categories are counted together, under ""."""
    for text, count in cells.items():
        if text and text not in known:
            counts[text if text in counts or len(counts) < 100 else ""] += count


def _more_than_in_training(count: int, rows: int, column: Column) -> bool:
    """A model leaves out rare categories, so some are expected. Their count is about Poisson."""
    expected = column.rare_share * rows
    if count <= expected or not expected:
        return count > expected
    log_chance = count - expected - count * math.log(count / expected)  # of so many or more, at most (Chernoff)
    return log_chance < math.log(_BY_CHANCE)
