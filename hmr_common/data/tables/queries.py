"""A table as a stream of rows to predict for."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hmr_common import deadlines
from hmr_common.data.cells.guessing import Guesser
from hmr_common.data.cells.misfits import Misfits
from hmr_common.data.cells.plan import Plan, assemble, declared_notation, plan_for
from hmr_common.data.cells.rules import Arrow, as_text, recoded
from hmr_common.data.dataset import Query, row_names
from hmr_common.data.labels import LabelPlan
from hmr_common.data.readers import columns
from hmr_common.data.readers.opening import note_unused
from hmr_common.data.readers.sheets import Sheet, Wanted
from hmr_common.data.readers.table_files import open_sheet
from hmr_common.data.tables.conversion import Conversion
from hmr_common.errors import listing
from hmr_common.names import column_key
from hmr_common.rows import NUMBERS, Array, Rows
from hmr_common.schema import Column, Notation, Schema
from hmr_common.settings import EVERY_COLUMN, Reading


def _as_asked(column: Column, reading: Reading) -> Column:
    """The model's column, with what the flags add to it. They win over what the model remembers."""
    notation = column.notation
    if notation and reading.decimal:
        stated = declared_notation(reading)
        notation = notation.but(decimal=stated.decimal, thousands=stated.thousands)
    if notation and reading.day_first is not None:
        notation = notation.but(day_first=reading.day_first)
    return column.but(
        missing=(*column.missing, *columns.missing_codes(column.name, reading)),
        recode=columns.by_key(reading.recode).get(column_key(column.name), column.recode),
        notation=notation,
        odd_spaces=True,  # `familiar` gives any model that has odd spaces its own spellings back
    )


def _wanted(column: Column, declared: str | None) -> Wanted:
    """A Stata, SAS or SPSS file gives its column as the parties' files did, or else as suits the column's type."""
    is_number = column.type == "number"
    if column.type == "duration":
        return Wanted(value_labels=False, durations=True)
    if declared or column.notation is None:
        return Wanted(is_number, Wanted.as_type(declared).value_labels)
    if column.notation.value_labels is None and column.categories:
        return Wanted(words=[*column.categories, *column.recode])
    chosen = column.notation.value_labels
    return Wanted(is_number, not is_number if chosen is None else chosen)


class _Columns:
    """Reads the model's columns from one table, a chunk at a time."""

    def __init__(
        self, asked: Sequence[Column], reading: Reading, conversion: Conversion, sheet: Sheet, notes: list[str]
    ) -> None:
        self._asked, self._conversion, self._semicolons = asked, conversion, sheet.semicolons
        self._marks_are_remembered = not reading.decimal
        lenient = any(column.notation and column.notation.declared for column in asked)
        self._misfits = Misfits(sheet.source, notes, lenient, sheet.row_word, sheet.strict)
        self._guesser = Guesser(reading, self._misfits, sheet.semicolons)

    def _plan(self, column: Column, written: Arrow, lines: Array) -> Plan:
        deadlines.check()
        factor, unit = self._conversion.factor(column.name, column.type), ""
        if column.type == "number":
            unit = self._misfits.unit_of(column.name, written, column.missing)
            if factor is None:
                self._misfits.of_other_unit(column, unit)
                self._misfits.of_percentages(column, written, lines)
        if column.notation:
            return plan_for(column, column.notation, self._semicolons, factor)
        guessed = self._guesser.notation(column.name, column.type, written, column.missing, lines)
        return plan_for(column.but(unit=unit), guessed, self._semicolons, factor)

    def read(self, given: Sequence[Arrow], lines: Array, is_first: bool) -> dict[str, Array]:
        """By column key."""
        written = [recoded(cells, column.recode) for column, cells in zip(self._asked, given, strict=True)]
        numeric: dict[Notation | None, dict[str, Arrow]] = defaultdict(dict)
        for column, cells in zip(self._asked, written, strict=True):
            if column.type == "number":
                numeric[column.notation][column.name] = cells
        for notation, alike in numeric.items():
            if notation:
                self._misfits.of_marks(alike, notation, self._semicolons, lines, self._marks_are_remembered)
            elif is_first or self._guesser.undecided:
                self._guesser.study(alike)
        return {
            column_key(column.name): self._misfits.read(column.name, self._plan(column, text, lines), cells, lines)
            for column, cells, text in zip(self._asked, given, written, strict=True)
        }


def _note_flags(reading: Reading, schema: Schema, names: Sequence[str], source: str, notes: list[str]) -> None:
    """Those that can have no effect."""
    note_unused(reading, ["image_size", *([] if schema.encoder else ["encoder"])], f"{source} is a table", notes)
    known = columns.places_of([*names, *reading.lacks])
    named = {*reading.types, *reading.missing, *reading.recode} - {EVERY_COLUMN}
    if unknown := sorted(
        name
        for name in named
        if column_key(name) not in known and column_key(name) not in map(column_key, schema.layout)
    ):
        notes.append(f"{source} has no column {listing(unknown)}, so what is set for it has no effect")
    declared = columns.by_key(reading.types)
    if others := [c.name for c in schema.columns if declared.get(column_key(c.name), c.type) != c.type]:
        notes.append(f"{source}: the model decides the type of {listing(others)}, so --type has no effect there")


def _note_layout(reading: Reading, sheet: Sheet, labelled: bool, notes: list[str]) -> None:
    if reading.skip_rows and reading.header is None and not (sheet.header or reading.columns):
        notes.append(f"{sheet.source} has no header after --skip-rows, so its columns are matched by position")
    if not labelled:  # without a header, --label says which column to pass over
        unused = ["labels", "label"] if sheet.header else ["labels"]
        note_unused(reading, unused, f"no label is read from {sheet.source}", notes)


def _empty_rows(rows: Rows) -> Array:
    gaps = [np.isnan(cells) if name == NUMBERS else cells == "" for name, cells in rows.inputs.items()]
    return np.asarray(np.hstack(gaps).all(axis=1))


@dataclass(frozen=True)
class Match:
    """Where a table has the model's columns. It rests on the header and the settings, and on no row."""

    conversion: Conversion
    reading: Reading  # with each column under its new name
    asked: list[Column]  # the model's, but for those that the table is said to lack
    places: list[int]

    @staticmethod
    def of(sheet: Sheet, schema: Schema, reading: Reading, labelled: bool, notes: list[str]) -> "Match":
        conversion = Conversion(reading, columns.query_names(sheet, reading, schema), sheet.source)
        names, reading = conversion.names, conversion.reading(reading)
        _note_flags(reading, schema, names, sheet.source, notes)
        _note_layout(reading, sheet, labelled, notes)
        lacked = columns.places_of([name for name in reading.lacks if columns.find(name, names) is None])
        had = dict.fromkeys([*(column.name for column in schema.columns), *schema.layout])
        columns.require(lacked, list(had), "the model", "`lacks`")
        asked = [_as_asked(column, reading) for column in schema.columns if column_key(column.name) not in lacked]
        remedy = ". If it has another name here, give --rename OLD=NEW"
        places = columns.require([column.name for column in asked], names, sheet.source, "the model", remedy)
        return Match(conversion, reading, asked, places)


def table_queries(
    data: Any, schema: Schema, reading: Reading, keep: Sequence[str], labelled: bool, notes: list[str]
) -> Iterator[Query]:
    """`data` is whatever `open_sheet` takes."""
    sheet = open_sheet(data, reading, [*(column.name for column in schema.columns), *reading.rename], notes)
    match = Match.of(sheet, schema, reading, labelled, notes)
    conversion, reading, asked, places = match.conversion, match.reading, match.asked, match.places
    names = conversion.names
    kept = columns.require(
        map(conversion.new_name, keep),
        names,
        sheet.source,
        "--by or --group" if labelled else "--keep or `key`" if reading.key else "--keep",
    )
    types = columns.by_key(reading.types)
    wanted = {place: _wanted(c, types.get(column_key(c.name))) for place, c in zip(places, asked, strict=True)}
    label, label_plan = None, LabelPlan(reading)
    if labelled:
        label = columns.label_place(conversion.new_name(reading.label or schema.label), names, sheet)
        label_plan = _label_plan(names[label], schema, reading, types)
        if column_key(names[label]) not in types and schema.classes:
            wanted[label] = Wanted(words=[*label_plan.classes, *reading.labels])
    key = columns.find(reading.key, names) if reading.key else None
    sheet = sheet if key is None else replace(sheet, row_word=names[key])
    reader, empty = _Columns(asked, reading, conversion, sheet, notes), []
    for number, chunk in enumerate(sheet.giving(wanted).chunks):
        lines = chunk.lines if key is None else row_names(chunk.columns[key])
        values = reader.read([chunk.columns[place] for place in places], lines, is_first=number == 0)
        rows = assemble(schema, values, len(lines))
        empty += [(int(found.sum()), lines[found.argmax()])] if (found := _empty_rows(rows)).any() else []
        yield Query(
            rows,
            None if label is None else label_plan.read(as_text(chunk.columns[label]).to_pylist()),
            {names[place]: as_text(chunk.columns[place]).to_pylist() for place in kept},
            lines,
            sheet.row_word,
        )
    if empty:
        notes.append(
            f"{sheet.source}: every cell that the model reads is missing in {sum(count for count, _ in empty):,} "
            f"row(s), such as {sheet.row_word} {empty[0][1]}. An answer for such a row rests on nothing, "
            "and --abstain-below withholds it"
        )


def _label_plan(name: str, schema: Schema, reading: Reading, types: Mapping[str, str]) -> LabelPlan:
    coded = schema.coded_labels or types.get(column_key(name)) == "text"
    return LabelPlan(
        reading, columns.missing_codes(name, reading, general=False), coded, [*schema.classes, *schema.aliases]
    )
