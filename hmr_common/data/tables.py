"""Tables as a party's data, and as a stream of rows to predict for."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hmr_common import limits
from hmr_common.data import columns
from hmr_common.data.cells import Arrow, CellReader, as_text, for_each_row
from hmr_common.data.conversion import Conversion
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


def _present(values: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(values[values != ""] if values.dtype == object else values[~np.isnan(values)])


def _coarse_logs(values: NDArray[Any], least: int) -> dict[str, float]:
    """A column's size and spread, to compare units by. Zero is the same in any unit, so it says nothing."""
    values = values[~np.isnan(values) & (values != 0)].astype(np.float64)
    if len(values) < least:
        return {}
    low, high = np.quantile(values, [0.1, 0.9])
    if low == high:
        return {}
    size, spread = np.log10([np.median(np.abs(values)), high - low]).round(1).tolist()
    return {"log_size": size, "log_spread": spread}


class Table(Dataset):
    def __init__(self, settings: PartySettings, notes: list[str]) -> None:
        path = settings.data
        if path.is_file() and path.stat().st_size > limits.TABLE_BYTES:
            raise InputError(f"{path} is over {limits.TABLE_BYTES // limits.MB} MB, the limit for one party")
        sheet = open_sheet(path, settings, columns.expected_names(settings), notes)
        self._semicolons = sheet.semicolons
        self._own_names, self._label = columns.training_names(sheet, settings, notes)
        self._conversion = Conversion(settings, self._own_names, sheet.source)
        self._names, self.layout = self._conversion.names, tuple(filter(None, self._own_names))
        settings = self._conversion.settings(settings)
        self._settings, self._notes, policy = settings, notes, settings.policy
        if column_key(self._names[self._label]) in self._conversion.factors:
            raise InputError(f"{path}: `scale` names the label, {self._names[self._label]!r}; use --relabel")
        lacked = {column_key(name): name for name in settings.lacks if columns.find(name, self._names) is None}
        known = [*self._names, *lacked.values()]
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
        barred = columns.require(policy.withhold, known, sheet.source, "`withhold`")
        self.consent = np.ones(len(self.labels), bool)
        if policy.consent_column:
            barred += columns.require([policy.consent_column], self._names, sheet.source, "`consent_column`")
            self.consent = self._read_consent(cells[barred[-1]])
        columns.require(settings.types, known, sheet.source, "`types`")
        columns.require(set(settings.missing) - {EVERY_COLUMN}, known, sheet.source, "`missing`")
        if unknown := [name for name in settings.ignore if columns.find(name, known) is None]:
            notes.append(f"{path} has no column {listing(unknown)} to ignore")
        withheld = {column_key(name) for name in (*settings.ignore, *(known[place] for place in barred))}
        if column_key(self._names[self._label]) in withheld:
            raise InputError(
                f"{path}: {self._names[self._label]!r} is withheld, so it cannot be the label; see --label"
            )
        self._read_columns(cells, withheld)
        for key, name in lacked.items():
            kind: Literal["withheld", "empty"] = "withheld" if key in withheld else "empty"
            codes = tuple(columns.missing_codes(name, settings))
            self._columns.append(ColumnProfile(name=name, type=kind, missing=codes, vouched=kind == "empty"))

    def _may_leave(self) -> NDArray[np.bool_]:
        """The rows that have consent, and are of no class that the policy bars under either of its labels."""
        mapped = {label_key(old): label_key(new) for old, new in self._settings.labels.items()}
        barred = set(map(label_key, self._settings.policy.never_classes))
        barred |= {mapped[key] for key in barred & set(mapped)}
        return self.consent & ~np.isin(self.labels, [label for label in self.classes if label_key(label) in barred])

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
        own_names = dict(zip(self._names, self._own_names, strict=True))
        may_leave = self._may_leave()
        self._values: dict[str, NDArray[Any]] = {}
        self._columns = []
        for name, column in features.items():
            key, codes = column_key(name), columns.missing_codes(name, settings)
            profile = ColumnProfile(name=name, type="empty", missing=tuple(codes), bounds=bounds.get(key, ()))
            if key in withheld:
                profile = ColumnProfile(name=name, type="withheld")
            elif kind := types.get(key) or reader.infer(column, codes):
                values = _convert(reader, kind, name, column, codes, self.sources)
                present = _present(values)
                reasons = (identifier_reason(either, values) for either in dict.fromkeys((own_names[name], name)))
                if kind != "date" and key not in trusted and (reason := next(filter(None, reasons), None)):
                    self._notes.append(
                        f"{settings.data}: left out column {name!r}, which looks like an identifier ({reason}). "
                        "To use it, list it under the policy's `not_identifiers`"
                    )
                    profile = ColumnProfile(name=name, type="withheld")
                elif len(present):
                    values = self._conversion.scaled(name, kind, values)
                    self._values[key] = values if kind == "text" else values.astype(np.float32)
                    least, shareable = settings.policy.min_summary_rows, _present(values[may_leave])
                    constant = len(shareable) >= least and bool((shareable == shareable[0]).all())
                    profile = profile.but(type=kind, constant=constant)
                    # A very small party has few cells in every column, and that is no sign of a gap.
                    profile = profile.but(scarce=len(present) < min(least, len(values) / 2))
                    if kind == "number" and settings.policy.epsilon is None:
                        profile = profile.but(**_coarse_logs(self._values[key][may_leave], least))
            self._columns.append(profile.but(vouched=self._vouches_for(profile)))

    def _vouches_for(self, column: ColumnProfile) -> bool:
        if column.type == "empty" or column.scarce:
            return columns.find(column.name, self._settings.lacks) is not None
        return column.type == "number" and column_key(column.name) in self._conversion.factors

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
    needed = [column.name for column in schema.columns]
    sheet = open_sheet(data, reading, [*needed, *reading.rename], notes)
    conversion = Conversion(reading, columns.query_names(sheet, reading, schema), sheet.source)
    names, reading = conversion.names, conversion.reading(reading)
    lacked = [name for name in reading.lacks if columns.find(name, names) is None]
    columns.require(lacked, list(dict.fromkeys([*needed, *schema.layout])), "the model", "`lacks`")
    given = [column for column in schema.columns if columns.find(column.name, lacked) is None]
    places = columns.require([column.name for column in given], names, sheet.source, "the model")
    kept = columns.require(map(conversion.new_name, keep), names, sheet.source, "--keep")
    label_name = conversion.new_name(reading.label) if reading.label else schema.label
    label = columns.label_place(label_name, names, sheet) if labelled else None
    reader = CellReader(reading, sheet.source, notes, sheet.semicolons)
    for number, chunk in enumerate(sheet.chunks):
        found = [(column, chunk.columns[place]) for column, place in zip(given, places, strict=True)]
        numeric = {column.name: cells for column, cells in found if column.type == "number"}
        if number == 0 or reader.undecided:
            reader.study(numeric)
        values = {}
        for column, cells in found:
            codes = [*column.missing, *columns.missing_codes(column.name, reading)]
            read = _convert(reader, column.type, column.name, cells, codes, chunk.lines)
            values[column_key(column.name)] = conversion.scaled(column.name, column.type, read)
        yield Query(
            _assemble(schema, values, len(chunk.lines)),
            None if label is None else _labels(chunk.columns[label], names[label], reading, sheet.source, []),
            {names[place]: as_text(chunk.columns[place]).to_pylist() for place in kept},
        )
