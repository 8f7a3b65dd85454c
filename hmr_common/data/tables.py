"""Tables as a party's data, and as a stream of rows to predict for."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hmr_common import limits
from hmr_common.data import columns, doubts, rough
from hmr_common.data.cells import WORDS, Arrow, CellReader, as_prose, as_text, distinct_cells, for_each_row, spelt
from hmr_common.data.conversion import Conversion
from hmr_common.data.dataset import Dataset, Query, check_labels, clean_labels, most_categories
from hmr_common.data.identifiers import identifier_reason
from hmr_common.data.sheets import Chunk
from hmr_common.data.table_files import open_sheet
from hmr_common.errors import InputError, listing
from hmr_common.names import column_key, label_key
from hmr_common.rows import NUMBERS, PROSE, TEXTS, Rows
from hmr_common.schema import Column, ColumnProfile, Profile, Schema
from hmr_common.settings import EVERY_COLUMN, ColumnType, PartySettings, Reading

T = TypeVar("T")
_CONSENT = {"1", "y", "yes", "true", "t"}
_NO_CONSENT = {"0", "n", "no", "false", "f", ""}


def _stated(by_column: Mapping[str, T], name: str) -> T | None:
    return next((value for column, value in by_column.items() if column_key(column) == column_key(name)), None)


def _column(chunks: Sequence[Chunk], place: int) -> Arrow:
    return pa.concat_arrays([chunk.columns[place] for chunk in chunks])


def _doubt(reader: CellReader, kind: ColumnType, name: str, distinct: Arrow, as_codes: bool) -> str | None:
    if kind == "date" or not len(distinct):
        return None
    if kind == "text":
        return doubts.about_text(name, distinct)
    marks = reader.marks_beside(name)
    of_commas = None if marks is None else doubts.about_commas(name, distinct, "." in marks, "," in marks)
    return of_commas or doubts.about_numbers(name, distinct, as_codes)


def _amounts(
    reader: CellReader, kind: ColumnType, name: str, cells: Arrow, codes: Sequence[str], lines: NDArray[Any]
) -> NDArray[Any]:
    return (reader.dates if kind == "date" else reader.numbers)(name, cells, codes, lines)


def _labels(cells: Arrow, name: str, reading: Reading, source: str, notes: list[str], exact: bool) -> NDArray[Any]:
    coded = as_text(cells).dictionary_encode()
    codes = columns.missing_codes(name, reading, general=False)
    return for_each_row(clean_labels(coded.dictionary.to_pylist(), reading, codes, source, notes, exact), coded)


def _assemble(schema: Schema, values: dict[str, NDArray[Any]], count: int) -> Rows:
    """`values` are by column key. A column that is not among them is empty."""
    inputs = {}
    groups = (NUMBERS, schema.numbers, np.float32("nan")), (TEXTS, schema.texts, ""), (PROSE, schema.prose, "")
    for name, group, empty in groups:
        if group:
            inputs[name] = np.full((count, len(group)), empty, np.float32 if name == NUMBERS else object)
            for place, column in enumerate(group):
                cells = values.get(column_key(column.name), empty)
                inputs[name][:, place] = np.asarray(cells, np.float64) - column.offset if column.offset else cells
    return Rows(inputs)


def _present(values: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(values[values != ""] if values.dtype == object else values[~np.isnan(values)])


class Table(Dataset):
    def __init__(self, settings: PartySettings, notes: list[str]) -> None:
        path = settings.data
        if path.is_file() and path.stat().st_size > limits.TABLE_BYTES:
            raise InputError(f"{path} is over {limits.TABLE_BYTES // limits.MB} MB, the limit for one party")
        sheet = open_sheet(path, settings, columns.expected_names(settings), notes)
        self._semicolons, self._as_given = sheet.semicolons, settings
        self._own_names, self._label = columns.training_names(sheet, settings, notes)
        self._conversion = Conversion(settings, self._own_names, sheet.source)
        self._names, self.layout = self._conversion.names, tuple(filter(None, self._own_names))
        settings = self._conversion.settings(settings)
        self._settings, self._notes, policy = settings, notes, settings.policy
        if column_key(self._names[self._label]) in self._conversion.factors:
            raise InputError(f"{path}: `scale` names the label, {self._names[self._label]!r}; use --relabel")
        lacked = {column_key(name): name for name in settings.lacks if columns.find(name, self._names) is None}
        known = [*self._names, *lacked.values()]
        chunks = sheet.all_chunks()
        if not chunks:
            raise InputError(f"{path} has no rows")
        cells = [_column(chunks, place) for place in range(sheet.width)]
        self._coded_labels = _stated(settings.types, self._names[self._label]) == "text"
        labels = _labels(
            cells[self._label], self._names[self._label], settings, sheet.source, notes, self._coded_labels
        )
        self._text_labels = sheet.typed and pa.types.is_string(cells[self._label].type)
        self._labelled = labelled = labels != ""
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
        self._in_file = {column_key(column.name): column for column in self._columns}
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
            such = "such as an exported index or an ignored column's namesake"
            self._notes.append(f"{settings.data}: left out a column with no name, {such}")
        reader = CellReader(settings, str(settings.data), self._notes, self._semicolons)
        reader.study({name: column for name, column in features.items() if column_key(name) not in withheld})
        own_names = dict(zip(self._names, self._own_names, strict=True))
        self._shareable = self._may_leave()
        self._values: dict[str, NDArray[Any]] = {}
        self._columns = []
        for name, column in features.items():
            if column_key(name) in withheld:
                profile = ColumnProfile(name=name, type="withheld")
            else:
                profile = self._read_column(reader, name, own_names[name], column)
            self._columns.append(profile.but(vouched=self._vouches_for(profile)))

    def _note(self, name: str, *remarks: str | None) -> None:
        self._notes += [f"{self._settings.data}, column {name!r}: {remark}" for remark in remarks if remark]

    def _read_column(self, reader: CellReader, name: str, own_name: str, cells: Arrow) -> ColumnProfile:
        settings, key = self._settings, column_key(name)
        codes, declared = columns.missing_codes(name, settings), _stated(settings.types, name)
        bounds = _stated(settings.bounds, name) or ()
        profile = ColumnProfile(name=name, type="empty", missing=tuple(codes), bounds=bounds, declared=bool(declared))
        if declared == "prose":
            self._values[key] = as_prose(cells, codes)
            return profile.but(type="prose")
        kind = declared or reader.infer(cells, codes)
        written = pa.types.is_string(cells.type)
        if written and not declared and kind in (None, "text"):
            self._note(name, doubts.about_words(name, as_text(pc.unique(cells)), codes))
        if not kind:
            return profile
        distinct = distinct_cells(cells, codes, declared == "text") if written else pa.array([], pa.string())
        trusted = kind == "date" or columns.find(name, settings.policy.not_identifiers) is not None
        if kind == "number" and not declared and key not in self._conversion.factors and doubts.are_codes(distinct):
            profile = profile.but(codes=trusted or not identifier_reason(name, spelt(cells, codes, False, True)))
        if kind == "text":
            values = spelt(cells, codes, bool(declared), True)
        else:  # a code with a letter is no stray
            quiet = CellReader(settings, str(settings.data), []) if profile.codes else reader
            values = _amounts(quiet, kind, name, cells, codes, self.sources)
        doubt = None if declared else _doubt(reader, kind, name, distinct, profile.codes)
        reasons = (identifier_reason(either, values) for either in dict.fromkeys((own_name, name)))
        if not trusted and (reason := next(filter(None, reasons), None)):
            why = f"which looks like an identifier ({reason}). To use it, list it under the policy's `not_identifiers`"
            why = f"since {doubt}" if doubt and kind == "text" else why
            hint = doubts.about_prose(name, distinct)
            self._notes.append(f"{settings.data}: left out column {name!r}, {f'since {hint}' if hint else why}")
            return ColumnProfile(name=name, type="withheld")
        self._note(name, doubt and (f"it is read as text, since {doubt}" if kind == "text" else doubt))
        if not len(present := _present(values)):
            return profile
        values = self._conversion.scaled(name, kind, values)
        least, shareable = settings.policy.min_summary_rows, _present(values[self._shareable])
        constant = len(shareable) >= least and bool((shareable == shareable[0]).all())
        # A very small party has few cells in every column, and that is no sign of a gap.
        profile = profile.but(type=kind, constant=constant, scarce=len(present) < min(least, len(values) / 2))
        if profile.codes:
            return profile.but(rare_share=self._rare_share(name, spelt(cells, codes, False, True)))
        if kind != "text":
            unit = "" if key in self._conversion.factors else reader.units.get(name, "")
            return self._keep_amounts(profile.but(unit=unit), values)
        self._values[key] = values
        self._note(name, doubts.about_merging(distinct), None if declared else doubts.about_prose(name, distinct))
        spellings = distinct.to_pylist()
        return profile.but(
            words=any(text.lower() in WORDS for text in spellings),
            odd_spaces=any(text != " ".join(text.split()) for text in spellings),
            rare_share=self._rare_share(name, values),
        )

    def _keep_amounts(self, profile: ColumnProfile, values: NDArray[Any]) -> ColumnProfile:
        least = self._settings.policy.min_summary_rows
        told = values[self._shareable] if self._settings.policy.epsilon is None else values[:0]
        profile = profile.but(offset=rough.offset(told, least, profile.bounds))
        if (
            not profile.offset
            and rough.offset(values, 2)
            and len(np.unique(values)) > len(np.unique(values.astype("f")))
        ):
            remark = "its values differ only beyond the seven digits that models read"
            self._note(profile.name, f"{remark}. Subtract a round number from them, or give close `bounds`")
        # Another party may call for an offset. Only values that lie close together lose by being float32 until then.
        close = np.nanmax(np.abs(values)) > 100 * (np.nanmax(values) - np.nanmin(values))
        self._values[column_key(profile.name)] = values if profile.offset or close else values.astype(np.float32)
        return profile.but(**rough.coarse_logs(told, least)) if profile.type == "number" else profile

    def _rare_share(self, name: str, values: NDArray[Any]) -> float:
        """Also notes if the model must leave out much of a column with many categories."""
        policy, most = self._settings.policy, most_categories(len(values))
        sizes = rough.category_sizes(values)
        lost = [size for rank, size in enumerate(sizes) if size < policy.min_category_rows or rank >= most]
        if len(lost) >= 20 and sum(lost) > 0.05 * len(values):
            self._note(
                name,
                f"models leave out {len(lost):,} of its {len(sizes):,} categories, in {sum(lost):,} rows. They keep "
                f"up to {most:,} that have {policy.min_category_rows} rows (`min_category_rows`). Group the rest",
            )
        told = values[self._shareable]
        if policy.epsilon is not None or len(told) < policy.min_summary_rows:
            return 0.0
        # Twice the minimum, since some rows will be held back.
        return rough.rare_share(told, policy.min_summary_rows, 2 * policy.min_category_rows, most)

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
            coded_labels=self._coded_labels,
            exact_cells=True,
        )

    def rows(self, schema: Schema) -> Rows:
        """The schema has the last word on a column, be it from another party's codes or from an earlier release."""
        values = dict(self._values)
        if others := [column for column in schema.columns if self._was_read_otherwise(column)]:
            settings = self._as_given
            chunks = open_sheet(settings.data, settings, columns.expected_names(settings), []).all_chunks()
            if sum(len(chunk.lines) for chunk in chunks) != len(self._labelled):
                raise InputError(f"{settings.data} changed while it was in use; run the command again")
            reader = CellReader(self._settings, str(settings.data), [])
            for column in others:
                (place,) = columns.require([column.name], self._names, str(settings.data), "the run")
                cells = _column(chunks, place).filter(self._labelled)
                codes = columns.missing_codes(column.name, self._settings)
                if column.type == "text":
                    values[column_key(column.name)] = spelt(cells, codes, column.words, column.odd_spaces)
                else:
                    values[column_key(column.name)] = _amounts(
                        reader, column.type, column.name, cells, codes, self.sources
                    )
        return _assemble(schema, values, len(self.labels))

    def _was_read_otherwise(self, column: Column) -> bool:
        own = self._in_file.get(column_key(column.name))
        if own is None or own.type in ("withheld", "prose"):
            return False
        if own.codes or own.type not in (column.type, "empty"):
            return True
        return own.words != column.words or (own.odd_spaces and not column.odd_spaces)


def _check_unit(column: Column, found: str, source: str) -> None:
    if column.unit and found and found.casefold() != column.unit.casefold():
        raise InputError(
            f"{source}, column {column.name!r}: the unit is {found!r}, and the model learned {column.unit!r}. "
            f"Convert it with --scale '{column.name}=FACTOR', which is 1 if only the spelling differs"
        )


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
    exact = schema.coded_labels or _stated(reading.types, label_name) == "text"
    reader = CellReader(reading, sheet.source, notes, sheet.semicolons)
    for number, chunk in enumerate(sheet.chunks):
        found = [(column, chunk.columns[place]) for column, place in zip(given, places, strict=True)]
        numeric = {column.name: cells for column, cells in found if column.type == "number"}
        if number == 0 or reader.undecided:
            reader.study(numeric)
        values = {}
        for column, cells in found:
            codes = [*column.missing, *columns.missing_codes(column.name, reading)]
            if column.type == "text":
                read = spelt(cells, codes, column.words, True)
            elif column.type == "prose":
                read = as_prose(cells, codes)
            else:
                read = _amounts(reader, column.type, column.name, cells, codes, chunk.lines)
            if column_key(column.name) not in conversion.factors:
                _check_unit(column, reader.units.get(column.name, ""), sheet.source)
            values[column_key(column.name)] = conversion.scaled(column.name, column.type, read)
        yield Query(
            _assemble(schema, values, len(chunk.lines)),
            None if label is None else _labels(chunk.columns[label], names[label], reading, sheet.source, [], exact),
            {names[place]: as_text(chunk.columns[place]).to_pylist() for place in kept},
        )
