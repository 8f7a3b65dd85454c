"""A table for a private run: the columns that the settings declare, and no others."""

from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

import numpy as np
import pyarrow as pa

from hmr_common import limits
from hmr_common.data import columns
from hmr_common.data.cells import Arrow, as_prose, as_text, spelt
from hmr_common.data.conversion import Conversion
from hmr_common.errors import InputError, listing
from hmr_common.names import column_key, tidy
from hmr_common.rows import NUMBERS, PROSE, TEXTS, Array, Rows, key_of
from hmr_common.schema import ColumnProfile, Schema
from hmr_common.settings import PartySettings
from hmr_party.private import cells
from hmr_party.private.declared import Declared
from hmr_party.private.sheets import open_plainly

T = TypeVar("T")
_HOW = (
    "A private run uses only declared columns: give numbers --bounds COL=LOW,HIGH, text --categories COL=A,B,... and "
    "free text --type COL=prose, from knowledge of the field and not from the rows"
)


def _by_key(values: Mapping[str, T]) -> dict[str, T]:
    return {column_key(name): value for name, value in values.items()}


class DeclaredTable(Declared):
    def __init__(self, settings: PartySettings, notes: list[str]) -> None:
        path = settings.data
        if path.is_file() and path.stat().st_size > limits.TABLE_BYTES:
            raise InputError(f"{path} is over {limits.TABLE_BYTES // limits.MB} MB, the limit for one party")
        sheet = open_plainly(settings, notes)
        own_names, label = columns.training_names(sheet, settings, notes)
        conversion = Conversion(settings, own_names, sheet.source)
        categories = {conversion.new_name(name): listed for name, listed in settings.categories.items()}
        settings = conversion.settings(settings).but(categories=categories)
        super().__init__(settings, notes)
        self._factors, self._semicolons = conversion.factors, sheet.semicolons
        names = conversion.names
        described = self._describe(names, label)
        coded = _by_key(settings.types).get(column_key(names[label])) == "text"
        # The other names stay here. A declared name in the header also shows that the header is no row of data.
        told = {column.name for column in described} | {names[label]}
        self.profile = self._begin_profile(images=False, coded=coded).but(
            label=names[label], layout=tuple(name for name in names if name in told), columns=described
        )
        chunks = sheet.all_chunks()
        self.sources = np.concatenate([np.zeros(0, int), *(chunk.lines for chunk in chunks)])

        def cells_of(name: str) -> Arrow:
            if (place := columns.find(name, names)) is None or not chunks:
                return pa.array([""] * len(self.sources), pa.string())
            return pa.concat_arrays([chunk.columns[place] for chunk in chunks])

        codes = columns.missing_codes(names[label], settings, general=False)
        self.labels = cells.labels(as_text(cells_of(names[label])).to_pylist(), settings, codes, coded, notes)
        if settings.policy.consent_column:
            self.labels[~cells.consent(cells_of(settings.policy.consent_column))] = ""
        self._note_unused()
        self._values = {column_key(c.name): self._read(c, cells_of(c.name)) for c in described if c.type != "withheld"}

    def _describe(self, names: list[str], label: int) -> tuple[ColumnProfile, ...]:
        settings, policy, source = self._settings, self._settings.policy, str(self._settings.data)
        known = [*names, *(name for name in settings.lacks if columns.find(name, names) is None)]
        for setting in ("bounds", "categories", "types"):
            columns.require(getattr(settings, setting), known, source, f"`{setting}`")
        columns.require(policy.withhold, known, source, "`withhold`")
        consent = [policy.consent_column] if policy.consent_column else []
        columns.require(consent, names, source, "`consent_column`")
        barred = set(map(column_key, [*settings.ignore, *policy.withhold, *consent]))
        if column_key(names[label]) in barred:
            raise InputError(f"{source}: {names[label]!r} is withheld, so it cannot be the label; see --label")
        described, undeclared = [], []
        for name in (name for place, name in enumerate(known) if name and place != label):
            column, is_barred = self._declared(name), column_key(name) in barred
            if column:
                described.append(ColumnProfile(name=name, type="withheld") if is_barred else column)
            elif not is_barred:
                undeclared.append(name)
        if not any(column.type != "withheld" and column.name in names for column in described):
            raise InputError(f"{source}: no column is left to learn from. {_HOW}")
        if undeclared:
            self._notes.append(f"{source}: left out column {listing(undeclared)}. {_HOW}. --ignore accepts this")
        return tuple(described)

    def _declared(self, name: str) -> ColumnProfile | None:
        settings, key = self._settings, column_key(name)
        kind, bounds = _by_key(settings.types).get(key), _by_key(settings.bounds).get(key, ())
        categories = tuple(map(tidy, _by_key(settings.categories).get(key, ())))
        if (bounds and (categories or kind in ("text", "prose"))) or (categories and kind not in (None, "text")):
            raise InputError(f"{settings.data}: `types`, `bounds` and `categories` disagree on column {name!r}")
        if not (bounds or categories or kind == "prose"):
            return None
        return ColumnProfile(
            name=name,
            type=kind or ("number" if bounds else "text"),
            missing=tuple(columns.missing_codes(name, settings)),
            bounds=bounds,
            categories=categories,
            declared=True,
            words=bool(categories),
        )

    def _read(self, column: ColumnProfile, given: Arrow) -> Array:
        settings, codes = self._settings, column.missing
        if column.type == "prose":
            return as_prose(given, codes)
        written = spelt(given, codes, column.words, True)
        if column.type == "text":
            declared = {category.lower(): category for category in column.categories}
            values = np.array([declared.get(cell.lower(), "") for cell in written], object)
            self._note(column, (written != "") & (values == ""), "are not among its `categories`, and count as missing")
            return values
        if column.type == "date":
            values = cells.dates(given, codes, settings.day_first)
            remedy = "--day-first or --month-first"
        else:
            values = cells.numbers(given, codes, settings.decimal, self._semicolons)
            values *= self._factors.get(column_key(column.name), 1.0)
            remedy = "--decimal and --missing"
        strays = (written != "") & np.isnan(values)
        self._note(column, strays, f"cannot be read as a {column.type}, and count as missing; see {remedy}")
        low, high = column.bounds
        self._note(column, (values < low) | (values > high), "lie outside its `bounds`, and count as the nearest end")
        return np.asarray(values.clip(low, high))

    def _note(self, column: ColumnProfile, odd: Array, what: str) -> None:
        if odd.any():
            where = f"{self._settings.data}, column {column.name!r}"
            self._notes.append(f"{where}: {odd.sum():,} cell(s), as on line {self.sources[odd.argmax()]}, {what}")

    def rows(self, schema: Schema, folder: Path) -> tuple[Rows, Array]:
        inputs = {}
        for name, group in ((NUMBERS, schema.numbers), (TEXTS, schema.texts), (PROSE, schema.prose)):
            if group:
                stacked = np.stack([self._values[column_key(column.name)] for column in group], axis=1)
                inputs[name] = stacked.astype(np.float32) if name == NUMBERS else stacked
        contents = zip(*(array.tolist() for array in inputs.values()), strict=True)
        rows, keys = Rows(inputs), np.array([key_of(repr(row).encode()) for row in contents], np.uint64)
        if schema.prose:
            embedding = self._embedding(folder)
            rows = embedding.of_prose(rows)
            embedding.note_cut_texts(self._settings.data, self._notes)
        return rows, keys
