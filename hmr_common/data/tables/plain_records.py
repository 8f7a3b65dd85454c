"""A short cut for a few dicts whose cells need no judgement, as a program sends them one call after another.

It follows the plans of `table_queries`, and gives the same rows. Whatever might earn a note is left to that.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import zip_longest
from typing import Any

import numpy as np

from hmr_common.data.cells import durations, rules
from hmr_common.data.cells.plan import LARGEST, Plan, plan_for
from hmr_common.data.dataset import Query, Request
from hmr_common.data.readers.frames import column_of
from hmr_common.data.readers.sheets import Sheet
from hmr_common.data.readers.table_files import OF_SOURCES
from hmr_common.data.tables.queries import Match
from hmr_common.errors import InputError
from hmr_common.rows import NUMBERS, TEXTS, Array, Rows
from hmr_common.schema import Notation, Schema
from hmr_common.settings import Reading

_MOST_ROWS = 100
_MOST_SPELLINGS, _LONGEST_SPELLING = 4096, 200  # that are remembered for one column
_NUMBER_TYPES = {int, float, type(None)}
_TEXT_TYPES = {str, bool, *_NUMBER_TYPES}
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ][\d:.+Z-]+)?", re.ASCII)
Record = dict[str, Any]
Field = tuple[str | None, Plan]  # a column's key in the records, if they have it, and how it is read


class _NotPlain(Exception):
    pass


class _Layout:
    """For records that have one set of keys."""

    def __init__(self, keys: Sequence[str], schema: Schema, reading: Reading, known: Sequence[set[str]]) -> None:
        notes: list[str] = []
        match = Match.of(Sheet("", list(keys), len(keys), iter(())), schema, reading, False, notes)
        fields: dict[str, Field] = {column.name: (None, Plan(column.type)) for column in schema.columns}
        for column, place in zip(match.asked, match.places, strict=True):
            factor = match.conversion.factor(column.name, column.type)
            fields[column.name] = keys[place], plan_for(column, column.notation or Notation(), False, factor)
        self._numbers = [fields[column.name] for column in schema.numbers]
        self._texts = [fields[column.name] for column in schema.texts]
        plans = [plan for _, plan in self._numbers]
        if notes or any(plan.recode for plan in plans) or any(column.percent for column in schema.numbers):
            raise _NotPlain
        self._keys = [key for key, _ in self._numbers]
        self._others = [(place, plan) for place, plan in enumerate(plans) if plan.type != "number" or plan.booleans]
        codes = [rules.numeric_codes(plan.missing if plan.type == "number" else ()) for plan in plans]
        self._codes = list(map(np.array, zip_longest(*codes, fillvalue=np.nan)))
        self._factors = np.array([plan.factor if plan.factor and plan.type == "number" else 1.0 for plan in plans])
        self._offsets = np.array([column.offset for column in schema.numbers])
        self._known = known or [set() for _ in schema.texts]
        self._spellings: list[dict[tuple[type, Any], str]] = [{} for _ in schema.texts]

    def rows(self, records: Sequence[Record]) -> Rows:
        inputs = {NUMBERS: self._read_numbers(records)} if self._numbers else {}
        texts = [self._read_texts(record) for record in records]
        for row, cells in enumerate(texts):
            if not any(cells) and (not self._numbers or np.isnan(inputs[NUMBERS][row]).all()):
                raise _NotPlain
        return Rows(inputs | {TEXTS: np.array(texts, object)} if self._texts else inputs)

    def _read_numbers(self, records: Sequence[Record]) -> Array:
        table = [list(map(record.get, self._keys)) for record in records]  # type: ignore[arg-type]
        for cells in table:
            for place, plan in self._others:
                cells[place] = _as_number(cells[place], plan)
            if not _NUMBER_TYPES.issuperset(map(type, cells)):
                raise _NotPlain
        values = np.array(table, np.float64)
        for codes in self._codes:
            values[values == codes] = np.nan
        with np.errstate(over="ignore"):
            values *= self._factors
        if (np.abs(values) > LARGEST).any():
            raise _NotPlain
        return np.asarray(values - self._offsets, np.float32)

    def _read_texts(self, record: Record) -> list[str]:
        read = []
        for (key, plan), spellings, known in zip(self._texts, self._spellings, self._known, strict=True):
            cell = record.get(key)  # type: ignore[arg-type]
            if type(cell) not in _TEXT_TYPES:
                raise _NotPlain
            if (text := spellings.get((type(cell), cell))) is None:
                text = plan.read(column_of([cell]))[0]
                # Only spellings of what the model itself names are kept, so nothing here is a caller's secret.
                is_kept = (not text or text in known) and cell == cell and len(str(cell)) <= _LONGEST_SPELLING
                if is_kept and len(spellings) < _MOST_SPELLINGS:
                    spellings[type(cell), cell] = text
            read.append(text)
        return read


def _as_number(cell: Any, plan: Plan) -> Any:
    """Read a date, a duration, or a cell in a column of 0 and 1."""
    if cell is None:
        return None
    if plan.booleans:
        return int(cell) if type(cell) is bool and not plan.missing else cell
    if type(cell) is not str or _code(cell) in map(_code, plan.missing):
        raise _NotPlain
    if plan.type == "duration":
        value = durations.hours(cell)
    else:
        value = rules.days(cell, plan.day_first) if _ISO_DATE.fullmatch(cell) else np.nan
    if np.isnan(value):
        raise _NotPlain
    return value


def _code(text: str) -> str:
    return text.strip().lower()


class PlainRecords:
    """`known` has the model's categories for each text column."""

    def __init__(self, schema: Schema, reading: Reading, known: Sequence[set[str]]) -> None:
        self._schema, self._reading, self._known = schema, reading, known
        # Names that the settings give go by a column's place, and an encoder takes far longer than any reader.
        self._applies = not (
            schema.image or schema.encoder or reading.columns or reading.model_fields_set & {*OF_SOURCES, "key"}
        )
        self._layout = lru_cache(maxsize=8)(self._new_layout)

    def _new_layout(self, keys: frozenset[Any]) -> _Layout | None:
        if not keys or not all(type(key) is str for key in keys):
            return None
        try:
            return _Layout(sorted(keys), self._schema, self._reading, self._known)
        except (_NotPlain, InputError):
            return None

    def read(self, data: Any) -> Query | None:
        """None unless the data is such dicts."""
        records = data.rows if isinstance(data, Request) else [data] if type(data) is dict else data
        if not self._applies or type(records) is not list or not 0 < len(records) <= _MOST_ROWS:
            return None
        if not all(type(record) is dict and record.keys() == records[0].keys() for record in records):
            return None
        if not (layout := self._layout(frozenset(records[0]))):
            return None
        try:
            return Query(layout.rows(records), None, {}, np.arange(1, len(records) + 1), "row")
        except (_NotPlain, OverflowError):
            return None
