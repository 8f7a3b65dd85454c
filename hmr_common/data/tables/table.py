"""A table as a party's data in an ordinary run."""

import numpy as np
import pyarrow as pa

from hmr_common.data.cells.misfits import Misfits
from hmr_common.data.cells.plan import Plan, assemble, plan_for
from hmr_common.data.cells.rules import Arrow, as_text, recoded
from hmr_common.data.dataset import Dataset, among
from hmr_common.data.labels import barred_labels, check_labels, guessed_labels
from hmr_common.data.readers import columns
from hmr_common.data.readers.opening import note_unused
from hmr_common.data.tables.party_table import PartyTable
from hmr_common.data.tables.profiling import Profiler, ReadColumn
from hmr_common.errors import InputError, listing
from hmr_common.names import column_key, label_key
from hmr_common.rows import Array, Rows
from hmr_common.schema import Column, Profile, Schema
from hmr_common.settings import PartySettings

_MOST_LEFT_OUT = 8


def _numbered(cells: Arrow) -> Array:
    return np.asarray(as_text(cells).dictionary_encode().indices.to_numpy(zero_copy_only=False))


def _has_spelling(cells: Arrow, spelling: str) -> bool:
    marked = recoded(cells, {spelling: "(found)"})
    return "(found)" in as_text(marked).unique().to_pylist()


def _check_names(table: PartyTable, notes: list[str]) -> None:
    settings = table.settings
    for names, use in ((settings.ignore, "to ignore"), (settings.bounds, "for `bounds`")):
        if unknown := [name for name in names if not table.has(name) and columns.find(name, table.lacked) is None]:
            notes.append(f"{table.source} has no column {listing(unknown)} {use}")
    if "" in table.names:
        such = "such as an exported index or an ignored column's namesake"
        notes.append(f"{table.source}: left out a column with no name, {such}")
    note_unused(settings, ["categories"], "this run is not private", notes)
    _note_unmatched_recodes(table, notes)


def _note_unmatched_recodes(table: PartyTable, notes: list[str]) -> None:
    for name, recode in table.settings.recode.items():
        # One `recode` may speak for several files, so a file that has none of its spellings needs no word.
        unmatched = [old for old in recode if not _has_spelling(table.cells(name), old)]
        if 0 < len(unmatched) < len(recode):
            notes.append(f"{table.source}, column {name!r}: no cell is {listing(unmatched)}, which `recode` names")


class Table(Dataset):
    """The file's cells are not kept. A column is read again if the parties agree on another plan for it."""

    def __init__(self, settings: PartySettings, notes: list[str]) -> None:
        self._settings, self._notes = settings, notes
        self._read(notes, np.zeros(0))

    def keep_home(self, sources: Array) -> None:
        self._read([], sources)  # the profile rests on the rows that may leave

    def _read(self, notes: list[str], kept_home: Array) -> None:
        settings = self._settings
        table = PartyTable(settings, notes)
        if not len(table.lines):
            raise InputError(f"{table.source} has no rows")
        _check_names(table, notes)
        spellings, codes = table.label_cells()
        labels = guessed_labels(spellings, settings, codes, table.coded_labels, notes)
        self._kept = kept = labels != ""
        if not kept.all():
            notes.append(f"{table.source}: left out {(~kept).sum()} row(s) with no label")
        self.labels, self.sources, self.consent = labels[kept], table.lines[kept], table.consent()[kept]
        if len(kept_home):
            self.consent &= ~among(self.sources, kept_home)
        check_labels(self.labels, table.source)
        if len(self.classes) > max(30, 0.6 * len(self.labels)):
            raise InputError(f"{table.source}: most rows have a {table.label!r} of their own; check --label")
        barred = barred_labels(settings)
        is_barred = np.isin(self.labels, [label for label in self.classes if label_key(label) in barred])
        profiler = Profiler(table, kept, self.consent & ~is_barred, notes)
        self._columns = {column_key(read.profile.name): read for read in profiler.read_all()}
        groups = table.groups(profiler.identifiers)
        self.groups = None if groups is None else groups[kept]
        self.times = profiler.times(table.settings.time) if table.settings.time else None
        self.left_out = {name: _numbered(table.cells(name))[kept] for name in self._left_out(table)}
        self.layout = tuple(filter(None, table.own_names))
        self._semicolons, self._factors = table.semicolons, table.conversion.factors
        self._profile = Profile(
            party="",
            rows=len(self.labels),
            classes=self.classes,
            label=table.label,
            layout=tuple(filter(None, table.names)),
            columns=tuple(read.profile for read in self._columns.values()),
            text_labels=table.typed and pa.types.is_string(table.cells(table.label).type),
            coded_labels=table.coded_labels,
        )

    def _left_out(self, table: PartyTable) -> list[str]:
        """Some of the columns that are no features, since one of those may say which rows are of one case."""
        names = (read.profile.name for read in self._columns.values() if read.profile.type == "withheld")
        settings, policy = table.settings, table.settings.policy
        barred = settings.group, settings.key, settings.time, policy.consent_column, *policy.withhold
        keys = {column_key(name or "") for name in barred}
        return [name for name in names if column_key(name) not in keys][:_MOST_LEFT_OUT]

    def profile(self, party: str) -> Profile:
        return self._profile.but(party=party)

    def prose(self) -> dict[str, Array]:
        of_prose = (read for read in self._columns.values() if read.profile.type == "prose")
        return {read.profile.name: read.values for read in of_prose if read.values is not None}

    def _plan(self, column: Column, own: ReadColumn) -> Plan:
        """The schema has the last word on what a column is, and the party on how its own file writes it."""
        notation = own.profile.notation
        column = column.but(missing=own.profile.missing, recode=own.profile.recode)
        if column.typed and column.type == own.profile.type == "number":
            column = column.but(booleans=own.profile.booleans)
        if column.notation is None:
            column = column.but(unit=own.unit)
        return plan_for(column, notation, self._semicolons, self._factors.get(column_key(column.name)))

    def rows(self, schema: Schema) -> Rows:
        values: dict[str, Array] = {}
        again: dict[str, Plan] = {}
        for column in schema.columns:
            own = self._columns.get(key := column_key(column.name))
            if own is None or own.profile.type == "withheld":
                continue
            plan = self._plan(column, own)
            if plan == own.plan and own.values is not None:
                values[key] = own.values
            elif own.profile.type != "empty" or plan.words:
                again[key] = plan
        if again:
            numbers = [key for key, plan in again.items() if plan.type == "number"]
            table = PartyTable(self._settings, [], numbers=numbers)
            if len(table.lines) != len(self._kept):
                raise InputError(f"{table.source} changed while it was in use; run the command again")
            misfits = Misfits(table.source, self._notes, lenient=True, row_word=table.row_word)
            for key, plan in again.items():
                own_profile, cells = self._columns[key].profile, table.cells(key).filter(self._kept)
                if plan.type == own_profile.type:  # so all that there is to say of its cells has been said
                    values[key] = plan.read(cells)
                else:
                    values[key] = misfits.read(own_profile.name, plan, cells, self.sources)
        return assemble(schema, values, len(self.labels))
