"""Tables as a party's data, and as a stream of rows to predict for."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hmr_common import limits
from hmr_common.data import columns
from hmr_common.data.cells import Arrow, CellReader, as_text, for_each_row
from hmr_common.data.dataset import Dataset, Query, check_labels, clean_labels
from hmr_common.data.identifiers import identifier_reason
from hmr_common.data.table_files import open_sheet
from hmr_common.errors import InputError, listing
from hmr_common.names import column_key, label_key
from hmr_common.rows import NUMBERS, TEXTS, Rows
from hmr_common.schema import ColumnProfile, Profile, Schema
from hmr_common.settings import EVERY_COLUMN, ColumnType, PartySettings, Reading

_CONSENT = {"1", "y", "yes", "true", "t"}
_NO_CONSENT = {"0", "n", "no", "false", "f", ""}


def _convert(
    reader: CellReader, kind: ColumnType, name: str, cells: Arrow, codes: Sequence[str], lines: NDArray[Any]
) -> NDArray[Any]:
    if kind == "text":
        return reader.texts(cells, codes)
    return (reader.dates if kind == "date" else reader.numbers)(name, cells, codes, lines)


def _labels(cells: Arrow, name: str, reading: Reading, source: str, notes: list[str]) -> NDArray[Any]:
    coded = as_text(cells).dictionary_encode()
    codes = columns.missing_codes(name, reading, general=False)
    return for_each_row(clean_labels(coded.dictionary.to_pylist(), reading, codes, source, notes), coded)


def _assemble(schema: Schema, values: dict[str, NDArray[Any]], count: int) -> Rows:
    """`values` are by column key. A column that is not among them is empty."""
    inputs = {}
    for name, group, empty in ((NUMBERS, schema.numbers, np.float32("nan")), (TEXTS, schema.texts, "")):
        if group:
            inputs[name] = np.full((count, len(group)), empty, np.float32 if name == NUMBERS else object)
            for place, column in enumerate(group):
                inputs[name][:, place] = values.get(column_key(column.name), empty)
    return Rows(inputs)


class Table(Dataset):
    def __init__(self, settings: PartySettings, notes: list[str]) -> None:
        path, policy = settings.data, settings.policy
        if path.is_file() and path.stat().st_size > limits.TABLE_BYTES:
            raise InputError(f"{path} is over {limits.TABLE_BYTES // limits.MB} MB, the limit for one party")
        self._settings, self._notes = settings, notes
        sheet = open_sheet(path, settings, columns.expected_names(settings), notes)
        self._semicolons = sheet.semicolons
        self._names, self._label = columns.training_names(sheet, settings, notes)
        chunks = list(sheet.chunks)
        if not chunks:
            raise InputError(f"{path} has no rows")
        cells = [pa.concat_arrays([chunk.columns[place] for chunk in chunks]) for place in range(sheet.width)]
        labels = _labels(cells[self._label], self._names[self._label], settings, sheet.source, notes)
        self._text_labels = sheet.typed and pa.types.is_string(cells[self._label].type)
        labelled = labels != ""
        if not labelled.all():
            notes.append(f"{path}: left out {(~labelled).sum()} row(s) with no label")
            cells = [column.filter(labelled) for column in cells]
        self.labels, self.sources = (labels[labelled], np.concatenate([chunk.lines for chunk in chunks])[labelled])
        check_labels(self.labels, sheet.source)
        if len(set(self.labels)) > max(30, 0.6 * len(self.labels)):
            raise InputError(f"{path}: most rows have a {self._names[self._label]!r} of their own; check --label")
        # A misspelt name in a policy must fail loudly, or the column that it meant would be sent.
        barred = columns.require(policy.withhold, self._names, sheet.source, "`withhold`")
        self.consent = np.ones(len(self.labels), bool)
        if policy.consent_column:
            barred += columns.require([policy.consent_column], self._names, sheet.source, "`consent_column`")
            self.consent = self._read_consent(cells[barred[-1]])
        columns.require(settings.types, self._names, sheet.source, "`types`")
        columns.require(set(settings.missing) - {EVERY_COLUMN}, self._names, sheet.source, "`missing`")
        if unknown := [name for name in settings.ignore if columns.find(name, self._names) is None]:
            notes.append(f"{path} has no column {listing(unknown)} to ignore")
        withheld = {column_key(name) for name in (*settings.ignore, *(self._names[place] for place in barred))}
        if column_key(self._names[self._label]) in withheld:
            raise InputError(
                f"{path}: {self._names[self._label]!r} is withheld, so it cannot be the label; see --label"
            )
        self._read_columns(cells, withheld)

    def _read_consent(self, cells: Arrow) -> NDArray[np.bool_]:
        coded = as_text(cells).dictionary_encode()
        answers = [label_key(answer) for answer in coded.dictionary.to_pylist()]
        if unclear := set(answers) - _CONSENT - _NO_CONSENT:
            self._notes.append(f"{self._settings.data}: {listing(sorted(unclear))} is taken as no consent")
        return for_each_row(np.array([answer in _CONSENT for answer in answers]), coded)

    def _read_columns(self, cells: list[Arrow], withheld: set[str]) -> None:
        settings = self._settings
        features = {name: cells[place] for place, name in enumerate(self._names) if name and place != self._label}
        if "" in self._names:
            self._notes.append(f"{settings.data}: left out a column with no name, such as an exported index")
        reader = CellReader(settings, str(settings.data), self._notes, self._semicolons)
        reader.study({name: column for name, column in features.items() if column_key(name) not in withheld})
        types = {column_key(name): kind for name, kind in settings.types.items()}
        bounds = {column_key(name): ends for name, ends in settings.bounds.items()}
        trusted = set(map(column_key, settings.policy.not_identifiers))
        self._values: dict[str, NDArray[Any]] = {}
        self._columns = []
        for name, column in features.items():
            key, codes = column_key(name), columns.missing_codes(name, settings)
            profile = ColumnProfile(name=name, type="empty", missing=tuple(codes), bounds=bounds.get(key, ()))
            if key in withheld:
                profile = ColumnProfile(name=name, type="withheld")
            elif kind := types.get(key) or reader.infer(column, codes):
                values = _convert(reader, kind, name, column, codes, self.sources)
                present = values[values != ""] if kind == "text" else values[~np.isnan(values)]
                if kind != "date" and key not in trusted and (reason := identifier_reason(name, values)):
                    self._notes.append(
                        f"{settings.data}: left out column {name!r}, which looks like an identifier ({reason}). "
                        "To use it, list it under the policy's `not_identifiers`"
                    )
                    profile = ColumnProfile(name=name, type="withheld")
                elif len(present):
                    self._values[key] = values if kind == "text" else values.astype(np.float32)
                    profile = profile.but(type=kind, constant=bool((present == present[0]).all()))
            self._columns.append(profile)

    def profile(self, party: str) -> Profile:
        return Profile(
            party=party,
            rows=len(self.labels),
            classes=self.classes,
            label=self._names[self._label],
            layout=tuple(filter(None, self._names)),
            columns=tuple(self._columns),
            text_labels=self._text_labels,
        )

    def rows(self, schema: Schema) -> Rows:
        return _assemble(schema, self._values, len(self.labels))


def table_queries(
    data: Path | Any, schema: Schema, reading: Reading, keep: Sequence[str], labelled: bool, notes: list[str]
) -> Iterator[Query]:
    sheet = open_sheet(data, reading, [column.name for column in schema.columns], notes)
    names = columns.query_names(sheet, reading, schema)
    places = columns.require([column.name for column in schema.columns], names, sheet.source, "the model")
    kept = columns.require(keep, names, sheet.source, "--keep")
    label = columns.label_place(reading.label or schema.label, names, sheet) if labelled else None
    reader = CellReader(reading, sheet.source, notes, sheet.semicolons)
    for number, chunk in enumerate(sheet.chunks):
        found = [(column, chunk.columns[place]) for column, place in zip(schema.columns, places, strict=True)]
        numeric = {column.name: cells for column, cells in found if column.type == "number"}
        if number == 0 or reader.undecided:
            reader.study(numeric)
        values = {}
        for column, cells in found:
            codes = [*column.missing, *columns.missing_codes(column.name, reading)]
            values[column_key(column.name)] = _convert(reader, column.type, column.name, cells, codes, chunk.lines)
        yield Query(
            _assemble(schema, values, len(chunk.lines)),
            None if label is None else _labels(chunk.columns[label], names[label], reading, sheet.source, []),
            {names[place]: as_text(chunk.columns[place]).to_pylist() for place in kept},
        )
