"""Finding a row again in data that has changed.

Theory of operation. A `Sighting` has a hash of each of a row's cells as the file writes them, in the ignored columns
too, so it depends on no schema and on no line. It also says how many cells any other row then shared with it. A row
that now shares more can be none of those others, so it is the row itself, even with a cell corrected or a column gone.
That holds only while those others stay as they were: if every age goes up by one, a younger row takes its place. So a
row that has no cell of its own, such as an id or a measurement, is found for sure only if its columns are unchanged.

Whether a row is kept home depends on its own cells and the sighting alone, which a private run's guarantee needs.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hmr_common.data.cells.plan import assemble, declared_notation, plan_for
from hmr_common.data.cells.rules import Arrow, as_text, for_each_row
from hmr_common.data.images import pictures
from hmr_common.data.tables.party_table import PartyTable
from hmr_common.errors import InputError
from hmr_common.kinds.catalogue import kind_at
from hmr_common.names import column_key
from hmr_common.records import Record
from hmr_common.rows import Array, Rows, key_of, scrambled
from hmr_common.schema import Schema
from hmr_common.settings import PartySettings
from hmr_common.storage import files

_NUMBER = r"^-?\d{1,15}(\.\d*)?([eE][+-]?\d{1,2})?$"  # a longer whole number is an identifier, which a float would blur


class SeenCell(Record):
    column: str  # its key, by the file's own name
    digest: int
    is_content: bool  # it is learned from, so a copy of the row has it too
    is_varied: bool  # most rows had a value of their own there, so chance seldom matches it
    rival: int  # the most cells that were shared by any row with this one, other than a copy
    is_unique: bool  # no other row had it
    column_digest: int  # of all the column's cells, in any order


class Sighting(Record):
    cells: tuple[SeenCell, ...]
    copies: int  # the rows with its content that could be taken for it, with itself


@dataclass(frozen=True)
class Match:
    kept_home: Array  # for each row, whether it may be the one that was sighted, or a copy
    is_sure: bool  # that one is among them
    shared: Array  # for each row, how many cells it shares with the sighting


def _hashes(cells: Arrow) -> Array:
    """Saving a file again changes none, though 7 may become 7.0, and a float may get other last digits."""
    coded = pc.utf8_lower(as_text(cells)).dictionary_encode()
    is_number = pc.match_substring_regex(coded.dictionary, _NUMBER)
    numbers = pc.cast(coded.dictionary.filter(is_number), pa.float64()).to_numpy()
    with np.errstate(over="ignore"):
        numbers = np.where(numbers == np.round(numbers), numbers, numbers.astype(np.float32)) + 0.0  # and 0 for -0
    texts = coded.dictionary.filter(pc.invert(is_number)).to_pylist()
    keys, at_numbers = np.zeros(len(coded.dictionary), np.uint64), is_number.to_numpy(zero_copy_only=False)
    keys[at_numbers] = numbers.view(np.uint64)
    keys[~at_numbers] = [key_of(text.encode()) for text in texts]
    return np.asarray(for_each_row((scrambled(keys) >> 32).astype(np.uint32), coded))


def _in_any_order(hashes: Array) -> int:
    return int(hashes.sum(dtype=np.uint32))


def _image_hash(picture: Path | Array) -> int:
    try:
        return key_of(files.read(picture) if isinstance(picture, Path) else picture.tobytes()) >> 32
    except InputError:  # no single image may stop a private run
        return 0


def _beat_the_rivals(same: Array, cells: Sequence[SeenCell]) -> Array:
    """Which rows can be none of the others that were there. `same` is rows x the cells that they share."""
    shared = same.sum(axis=1, keepdims=True)
    return np.asarray((same & (shared > [cell.rival for cell in cells])).any(axis=1))


class FileCells:
    """The hashes of all of a party's cells. An image has two, which are its name and its bytes.

    With `rows_alone`, no row but a sighted one and its copies has a say in any answer.
    """

    def __init__(self, settings: PartySettings, rows_alone: bool) -> None:
        self._settings, self._rows_alone = settings, rows_alone
        self._key = ""
        if kind_at(settings.data).has_columns:
            self._read_table()
        else:
            found = pictures.of_party(settings, [], rows_alone)
            self.sources, self._learned = found.sources, {"image": ""}
            images = np.array(list(map(_image_hash, found.each)), np.uint32)
            self._columns = {"name": _hashes(pa.array(found.sources)), "image": images}

    def _read_table(self) -> None:
        table = PartyTable(self._settings, [], self._rows_alone)
        names = zip(table.own_names, table.names, strict=True)
        shared = {column_key(own): column_key(new) for own, new in names if new}
        unlearned = {*table.withheld, column_key(table.label)}
        self.sources = table.lines
        self._columns = {own: _hashes(table.cells(new)) for own, new in shared.items()}
        self._learned = {own: new for own, new in shared.items() if new not in unlearned}
        self._key = next((own for own, new in shared.items() if new == column_key(table.settings.key or "")), "")

    def named(self, source: str) -> Array:
        """For each row, whether it has that line, key or file name."""
        return np.asarray(self.sources.astype(str) == source)

    def read_under(self, schema: Schema) -> Rows | None:
        """A table's rows as an earlier run read them, but with no row having a say in how another is read."""
        if schema.image or schema.encoder or not kind_at(self._settings.data).has_columns:
            return None
        table, values = PartyTable(self._settings, [], plainly=True), {}
        for column in (column for column in schema.columns if table.has(column.name)):
            notation = column.notation or declared_notation(table.settings)
            plan = plan_for(column, notation, table.semicolons, table.conversion.factor(column.name, column.type))
            values[column_key(column.name)] = plan.read(table.cells(column.name))
        return assemble(schema, values, len(table.lines))

    def sight(self, place: int, schema: Schema | None = None) -> Sighting:
        """Of the row in that place. With a schema, its content is just that schema's columns."""
        agreed = {column_key(column.name) for column in schema.columns} if schema and schema.columns else None
        is_content = np.array(
            [own in self._learned and (agreed is None or self._learned[own] in agreed) for own in self._columns]
        )
        same = np.column_stack([hashes == hashes[place] for hashes in self._columns.values()])
        is_copy, shared = same[:, is_content].all(axis=1), same.sum(axis=1)
        cells = []
        for number, (column, hashes) in enumerate(self._columns.items()):
            cell = SeenCell(
                column=column,
                digest=int(hashes[place]),
                is_content=bool(is_content[number]),
                is_varied=2 * len(np.unique(hashes)) > len(hashes),
                rival=int(shared[same[:, number] & ~is_copy].max(initial=0)),
                is_unique=bool(same[:, number].sum() == 1),
                column_digest=_in_any_order(hashes),
            )
            # Where the other rows have no say, any of them may have been all but the same.
            unknown = cell.but(is_varied=False, rival=len(self._columns) - 1, is_unique=column == self._key)
            cells.append(unknown if self._rows_alone else cell)
        copies = 1 if self._rows_alone else int((is_copy & _beat_the_rivals(same, cells)).sum())
        return Sighting(cells=tuple(cells), copies=copies)

    def _having(self, cell: SeenCell, new_columns: list[str]) -> Array:
        """Which rows have that cell. If its column is gone, a varied cell is sought in the new ones."""
        columns = [cell.column] if cell.column in self._columns else new_columns if cell.is_varied else []
        found = np.zeros(len(self.sources), bool)
        for column in columns:
            found |= self._columns[column] == cell.digest
        return found

    def may_have_shifted(self, sighting: Sighting) -> bool:
        """Whether another row may have come to hold the sighted one's cells."""
        if self._rows_alone or any(cell.is_varied and cell.is_unique for cell in sighting.cells):
            return False
        present = [cell for cell in sighting.cells if cell.is_content and cell.column in self._columns]
        return any(_in_any_order(self._columns[cell.column]) != cell.column_digest for cell in present)

    def match(self, sighting: Sighting) -> Match:
        cells = sighting.cells
        new_columns = sorted(set(self._columns) - {cell.column for cell in cells})
        same = np.column_stack([self._having(cell, new_columns) for cell in cells])
        content = np.array([cell.is_content for cell in cells])
        varied = np.array([cell.is_varied for cell in cells])
        present = np.array([cell.column in self._columns for cell in cells])
        unique = np.array([cell.is_unique for cell in cells])
        key = np.array([cell.column == self._key for cell in cells])
        shared, shared_content = same.sum(axis=1), same[:, content].sum(axis=1)

        is_no_other = _beat_the_rivals(same, cells)
        is_copy = same[:, content & (present | varied)].all(axis=1) & (2 * shared_content > content.sum())
        kept_home = is_no_other | is_copy
        # One odd cell proves little: an export may have numbered the rows anew.
        is_close = (2 * shared_content >= content.sum()) | (2 * shared > len(cells))
        has_its_key = is_close & same[:, key & unique].any(axis=1)
        if self._rows_alone:
            lost_a_column = same[:, content & present].all(axis=1) & same[:, content & varied].any(axis=1)
            is_clear = is_copy | lost_a_column
        else:
            # It must lead every row that may leave: in content, or by more than a number that it may have been given.
            leads_in_content = shared_content > shared_content[~kept_home].max(initial=0)
            is_clear = leads_in_content | (shared > shared[~kept_home].max(initial=0) + 1)
        found = is_no_other & is_close & is_clear
        # Of identical rows, one that has gone missing may be the sighted one, edited.
        is_among_them = found.sum() >= sighting.copies or same[found][:, unique].any()
        is_sure = has_its_key.any() or (is_among_them and not self.may_have_shifted(sighting))
        return Match(kept_home | has_its_key, bool(is_sure), shared)
