"""A table for a private run: the columns that the settings declare, and no others."""

from pathlib import Path

import numpy as np

from hmr_common.data.cells.booleans import pair_among
from hmr_common.data.cells.misfits import Misfits
from hmr_common.data.cells.plan import Plan, assemble, declared_notation, plan_for, signs_from_bounds
from hmr_common.data.cells.rules import Arrow, recoded
from hmr_common.data.labels import declared_labels
from hmr_common.data.readers import columns
from hmr_common.data.tables.party_table import PartyTable
from hmr_common.errors import InputError, listing
from hmr_common.kinds.encoded_data import note_unreadable_prose
from hmr_common.names import column_key, tidy
from hmr_common.rows import Array, Rows, key_of
from hmr_common.schema import Column, ColumnProfile, Schema
from hmr_common.settings import PartySettings
from hmr_party.rows.declared import Declared

_HOW = (
    "A private run uses only declared columns: give numbers --bounds COL=LOW,HIGH, text --categories COL=A,B,... and "
    "free text --type COL=prose, from knowledge of the field and not from the rows"
)


def _declared_columns(table: PartyTable) -> dict[str, Column]:
    """By column key, from the settings alone."""
    settings, known = table.settings, [*table.names, *table.lacked]
    for setting in ("bounds", "categories"):
        columns.require(getattr(settings, setting), known, table.source, f"`{setting}`")
    all_bounds, all_categories = columns.by_key(settings.bounds), columns.by_key(settings.categories)
    declared = {}
    for name in (name for name in known if name and name != table.label):
        key = column_key(name)
        kind, bounds = table.types.get(key), all_bounds.get(key, ())
        categories = tuple(map(tidy, all_categories.get(key, ())))
        if (bounds and (categories or kind in ("text", "prose"))) or (categories and kind not in (None, "text")):
            raise InputError(f"{table.source}: `types`, `bounds` and `categories` disagree on column {name!r}")
        if bounds or categories or kind == "prose":
            if bounds and kind in (None, "number"):
                kind = "duration" if table.stores_durations(name) else "number"
            declared[key] = Column(
                name=name,
                type=kind or "text",
                missing=tuple(columns.missing_codes(name, settings)),
                bounds=bounds,
                categories=categories,
                words=bool(categories),
                notation=declared_notation(settings),
                recode=table.recode.get(key, {}),
                typed=True,
                **(signs_from_bounds(bounds) if kind == "number" else {"booleans": pair_among(categories)}),
            )
    return declared


class DeclaredTable(Declared):
    def __init__(self, settings: PartySettings, notes: list[str]) -> None:
        table = PartyTable(settings, notes, plainly=True)
        super().__init__(table.settings, notes)
        declared = _declared_columns(table)
        self._columns = {key: column for key, column in declared.items() if key not in table.withheld}
        if not any(map(table.has, self._columns)):
            raise InputError(f"{table.source}: no column is left to learn from. {_HOW}")
        accounted_for = {"", column_key(table.label), *declared, *table.withheld}
        if undeclared := [name for name in table.names if column_key(name) not in accounted_for]:
            notes.append(f"{table.source}: left out column {listing(undeclared)}. {_HOW}. --ignore accepts this")
        # The other names stay here. A declared name in the header also shows that the header is no row of data.
        layout = tuple(name for name in table.names if name == table.label or column_key(name) in declared)
        self.profile = self._begin_profile(images=False, coded=table.coded_labels).but(
            label=table.label, layout=layout, columns=tuple(map(self._profile_of, declared.values()))
        )
        spellings, codes = table.label_cells()
        self.labels = declared_labels(spellings, settings, codes, table.coded_labels, notes)
        self.labels[~table.consent(may_refuse=False)] = ""
        self.sources, self.groups = table.lines, table.groups()
        self._note_unused()
        self._conversion, self._semicolons, self._row_word = table.conversion, table.semicolons, table.row_word
        self._cells = {key: table.cells(key) for key in self._columns}
        misfits = Misfits(table.source, notes, lenient=True, row_word=table.row_word)
        read = {key: self._read_with_notes(column, self._cells[key], misfits) for key, column in self._columns.items()}
        numbers = {
            c.name: recoded(self._cells[key], c.recode) for key, c in self._columns.items() if c.type == "number"
        }
        misfits.of_marks(numbers, declared_notation(settings), table.semicolons, self.sources)
        if self.profile.encoder:
            prose = {column.name: read[key] for key, column in self._columns.items() if column.type == "prose"}
            note_unreadable_prose(prose, self.profile.encoder, settings, notes)

    def _profile_of(self, column: Column) -> ColumnProfile:
        if column_key(column.name) not in self._columns:
            return ColumnProfile(name=column.name, type="withheld")
        stated = (
            "name",
            "type",
            "missing",
            "bounds",
            "categories",
            "words",
            "notation",
            "recode",
            "booleans",
            "percent",
        )
        return ColumnProfile(declared=True, **{field: getattr(column, field) for field in stated})

    def _plan(self, own: Column) -> Plan:
        assert own.notation
        return plan_for(own, own.notation, self._semicolons, self._conversion.factor(own.name, own.type))

    def _read_with_notes(self, column: Column, given: Arrow, misfits: Misfits) -> Array:
        """The notes are for the party's own eyes."""
        name = column.name
        values = misfits.read(name, self._plan(column), given, self.sources)
        if column.type == "number":
            written = recoded(given, column.recode)
            misfits.unit_of(name, written, column.missing)
            if self._conversion.factor(name, column.type) is None:
                misfits.of_percentages(column, written, self.sources)
        if column.bounds:
            outside = (values < column.bounds[0]) | (values > column.bounds[1])
            self._note(name, outside, "lie outside its `bounds`, and count as the nearest end")
        if column.categories:
            known = {"", *column.categories}
            others = np.array([value not in known for value in values], bool)
            self._note(name, others, "are not among its `categories`, and count as missing")
        return values

    def _note(self, name: str, odd: Array, what: str) -> None:
        if odd.any():
            where = f"{self._settings.data}, column {name!r}"
            example = f"{self._row_word} {self.sources[odd.argmax()]}"
            self._notes.append(f"{where}: {odd.sum():,} cell(s), as on {example}, {what}")

    def rows(self, schema: Schema, folder: Path) -> tuple[Rows, Array]:
        values = {}
        for column in schema.columns:
            key = column_key(column.name)
            agreed = {field: getattr(column, field) for field in ("type", "categories", "typed", "booleans")}
            values[key] = self._plan(self._columns[key].but(**agreed)).read(self._cells[key])
        rows = assemble(schema, values, len(self.sources))
        contents = zip(*(array.tolist() for array in rows.inputs.values()), strict=True)
        keys = np.array([key_of(repr(row).encode()) for row in contents], np.uint64)
        if schema.prose:
            embedding = self._embedding(folder)
            rows = embedding.of_prose(rows)
            embedding.note_cut_texts(self._settings.data, self._notes)
        return rows, keys
