"""The one way from a table's cells to a model's rows.

Theory of operation. Reading has two steps. First a `Plan` is settled for each column. Then `Plan.read` gives each
cell its value, which depends on that cell and the plan, and on nothing else. No cell makes it fail.

    who reads                              where the plan comes from
    a party in an ordinary run             its rows: `guessing`
    a private run                          its settings and the file's own description: `declared_notation`
    prediction, and the ONNX export        the model's schema, which holds the parties' `Notation`
    prediction with no notation            the rows to predict for

What does not fit a plan is for `misfits` to say. That may stop a run or a prediction, but it never changes a value.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from hmr_common.data.cells import booleans, durations, rules
from hmr_common.data.cells.rules import OTHER_MARK, Arrow
from hmr_common.names import column_key
from hmr_common.rows import NUMBERS, PROSE, TEXTS, Array, Rows
from hmr_common.schema import Column, Mark, Notation, Schema
from hmr_common.settings import ColumnType, Reading

LARGEST = 1e30  # which leaves float32 room for the models' arithmetic


@dataclass(frozen=True)
class Plan:
    """How to read one column."""

    type: ColumnType
    missing: tuple[str, ...] = ()
    recode: Mapping[str, str] = field(default_factory=dict)
    booleans: tuple[str, ...] = ()  # the two that every spelling of false and true is read as
    typed: bool = True  # see `Column`
    # For text.
    words: bool = False  # `None` and dashes are categories
    even_spaces: bool = True
    categories: tuple[str, ...] = ()  # their spellings replace any that differ only in case
    # For numbers, and bare ones among durations; see `cells.numbers`.
    thousands: str = ","
    unit: str | None = None
    one_style: bool = False
    factor: float | None = None
    # For dates.
    day_first: bool | None = None

    def read(self, given: Arrow) -> Array:
        """Text, with "" for a missing cell; or numbers in double precision, with NaN."""
        given = self.written(given)
        if self.type == "prose":
            return rules.as_prose(given, self.missing)
        if self.type == "text":
            return self._as_declared(rules.spelt(given, self.missing, self.words, self.even_spaces))
        if self.type == "date":
            return rules.dates(given, self.missing, self.day_first)
        return self._hours(given) if self.type == "duration" else self._numbers(given)

    def written(self, given: Arrow) -> Arrow:
        """The cells in the spellings that the rest of the plan takes."""
        if not self.typed and pa.types.is_duration(given.type):
            given = given.cast(pa.int64())
        given = rules.recoded(given, self.recode)
        if not self.booleans or (self.type == "number" and rules.plain_numbers(given, self.missing) is not None):
            return given
        return rules.recoded(given, booleans.respelling(self.booleans, self.missing))

    def _hours(self, given: Arrow) -> Array:
        """A bare number has no unit, so it is read only with a factor, or if it is 0."""
        hours = durations.in_hours(given, self.missing).clip(-2 * LARGEST, 2 * LARGEST)
        unread = np.isnan(hours)
        if unread.any() and not rules.is_duration(given):
            bare = self._numbers(given.filter(unread))
            hours[unread] = bare if self.factor else np.where(bare == 0, 0.0, np.nan)
        return hours

    def _numbers(self, given: Arrow) -> Array:
        values = self.parsed(given)
        # A code such as -99.9 is a little off in a column of 32-bit numbers, so it is rounded as they were.
        precision = np.float32 if pa.types.is_float32(given.type) else np.float64
        with np.errstate(over="ignore"):
            codes = np.array(rules.numeric_codes(self.missing)).astype(precision)
            values[np.isin(values, codes) | ~np.isfinite(values)] = np.nan
            return np.asarray((values * (self.factor or 1.0)).clip(-2 * LARGEST, 2 * LARGEST))

    def parsed(self, given: Arrow) -> Array:
        """Numbers as they are written, before any is taken for a code or scaled."""
        return rules.numbers(given, self.missing, self.thousands, self.unit, self.one_style)

    def _as_declared(self, values: Array) -> Array:
        if not self.categories:
            return values
        declared = {category.lower(): category for category in reversed(self.categories)}
        return np.array([declared.get(value.lower(), value) for value in values], object)


def declared_notation(reading: Reading) -> Notation:
    """From the settings alone."""
    thousands: Mark = OTHER_MARK[reading.decimal] if reading.decimal else ""
    return Notation(decimal=reading.decimal or ".", thousands=thousands, day_first=reading.day_first, declared=True)


def signs_from_bounds(bounds: Sequence[float]) -> dict[str, Any]:
    """Give `booleans` and `percent` for a column of numbers whose rows have no say."""
    may_be_shares = bool(bounds) and max(map(abs, bounds)) <= 1
    return {"booleans": booleans.DIGITS if tuple(bounds) == (0, 1) else (), "percent": None if may_be_shares else False}


def thousands_mark(notation: Notation, semicolons: bool) -> str:
    """The mark that makes `1.234` or `1,234` a whole number, if either does.

    Where the notation is silent, the separator speaks: files have semicolons where the comma marks decimals.
    """
    if notation.thousands:
        return notation.thousands
    if semicolons:
        return "." if notation.decimal == "," else ""
    return "" if "," in notation.decimal else ","


def plan_for(column: Column, notation: Notation, semicolons: bool, factor: float | None = None) -> Plan:
    """For the column's cells in a file that is written in that notation.

    A column that has no notation of its own is read in one style, and with one known unit.
    """
    has_notation = column.notation is not None
    plan = Plan(column.type, column.missing, column.recode, column.booleans, column.typed)
    if column.type == "text":
        categories = column.categories if has_notation else ()
        return replace(plan, words=column.words, even_spaces=has_notation or column.odd_spaces, categories=categories)
    if column.type == "date":
        return replace(plan, day_first=notation.day_first)
    if column.type == "prose":
        return plan
    if column.type == "duration":
        return replace(plan, thousands=thousands_mark(notation, semicolons), unit="", factor=factor)
    if not has_notation:
        return replace(
            plan, thousands="." if notation.decimal == "," else ",", unit=column.unit, one_style=True, factor=factor
        )
    # Whoever gives a factor knows the column's unit, whatever that is.
    unit = column.unit if column.unit and factor is None else None
    return replace(plan, thousands=thousands_mark(notation, semicolons), unit=unit, factor=factor)


def date_limits(schema: Schema) -> Array:
    """Give the least and the greatest value that a model is asked about, for each of `schema.numbers`."""
    limits = np.array([column.date_limits or (-np.inf, np.inf) for column in schema.numbers]).T
    return np.asarray(limits - [column.offset for column in schema.numbers], np.float32)


def within_date_limits(rows: Rows, schema: Schema) -> Rows:
    """Move each date into the parties' period, since a model would carry any trend in it on for ever."""
    if not any(column.date_limits for column in schema.numbers):
        return rows
    return Rows(rows.inputs | {NUMBERS: rows.inputs[NUMBERS].clip(*date_limits(schema))})


def assemble(schema: Schema, values: Mapping[str, Array], count: int) -> Rows:
    """`values` are by column key. A column that is not among them is empty."""
    inputs = {}
    groups: Sequence[tuple[str, list[Column]]] = (NUMBERS, schema.numbers), (TEXTS, schema.texts), (PROSE, schema.prose)
    for name, group in groups:
        if not group:
            continue
        shape = count, len(group)
        inputs[name] = np.full(shape, np.nan, np.float32) if name == NUMBERS else np.full(shape, "", object)
        for place, column in enumerate(group):
            if (read := values.get(column_key(column.name))) is not None:
                inputs[name][:, place] = read.astype(np.float64) - column.offset if column.offset else read
    return Rows(inputs)
