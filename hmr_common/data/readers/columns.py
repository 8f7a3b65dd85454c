"""What a table's columns are called, and which one is the label."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from hmr_common.data.readers.layout import USUAL_LABELS
from hmr_common.data.readers.sheets import Sheet
from hmr_common.errors import InputError, listing
from hmr_common.names import column_key, tidy
from hmr_common.schema import Schema
from hmr_common.settings import EVERY_COLUMN, Reading

T = TypeVar("T")
_EXPORTED_INDEX = re.compile(r"|Unnamed: \d+(\.\d+)?|__index_level_\d+__")


def find(name: str, names: Sequence[str]) -> int | None:
    key = column_key(name)
    return next((place for place, other in enumerate(names) if other and column_key(other) == key), None)


def places_of(names: Sequence[str]) -> dict[str, int]:
    """As `find`, for every column key at once."""
    return {column_key(name): place for place, name in reversed(list(enumerate(names))) if name}


def by_key(values: Mapping[str, T]) -> dict[str, T]:
    return {column_key(name): value for name, value in values.items()}


def require(wanted: Iterable[str], names: Sequence[str], source: str, setting: str, remedy: str = "") -> list[int]:
    known = places_of(names)
    places = {name: known.get(column_key(name)) for name in wanted}
    if unknown := [name for name, place in places.items() if place is None]:
        raise InputError(
            f"{source} has no column {listing(unknown)}, which {setting} names. "
            f"Its columns are {listing(filter(None, names), 20)}{remedy}"
        )
    return [place for place in places.values() if place is not None]


def _repeated(names: Sequence[str]) -> list[str]:
    return [key for key, count in Counter(column_key(name) for name in names if name).items() if count > 1]


def require_distinct(names: Sequence[str], source: str, remedy: str = "rename one") -> None:
    if twice := _repeated(names):
        raise InputError(f"{source} has more than one column called {listing(twice)}; {remedy}")


def spellings(name: str, reading: Reading) -> list[str]:
    """What a file may call that column: the same, or a name that `rename` turns into it."""
    return [name, *(old for old, new in reading.rename.items() if column_key(new) == column_key(name))]


def is_ignored(name: str, reading: Reading) -> bool:
    """Whether `ignore` names the file's column, by its own name or its new one."""
    return any(find(name, spellings(ignored, reading)) is not None for ignored in reading.ignore)


def _in_file(name: str, names: Sequence[str] | None, reading: Reading) -> str:
    return next((own for own in spellings(name, reading) if find(own, names or ()) is not None), name)


def missing_codes(name: str, reading: Reading, general: bool = True) -> list[str]:
    return [
        code
        for column, codes in reading.missing.items()
        if column_key(column) == column_key(name) or (general and column == EVERY_COLUMN)
        for code in codes
    ]


def expected_names(reading: Reading) -> list[str]:
    """The names that the settings say a header would hold."""
    by_name = reading.label and not re.fullmatch(r"first|last|-?\d+", reading.label)
    return [*reading.columns, *(spellings(reading.label, reading) if reading.label and by_name else [])]


def _stated_names(sheet: Sheet, reading: Reading) -> list[str] | None:
    """Names from the settings or the header. A column that has none gets "", and is not used."""
    if reading.columns and len(reading.columns) != sheet.width:
        raise InputError(f"{sheet.source} has {sheet.width} columns, and `columns` names {len(reading.columns)}")
    if not (stated := reading.columns or sheet.header):
        return None
    return ["" if _EXPORTED_INDEX.fullmatch(tidy(name)) else tidy(name) for name in stated]


def _distinct_for_training(names: list[str], reading: Reading, source: str) -> list[str]:
    """Of ignored columns that share a name, the first keeps it."""
    ignored = {key for key in _repeated(names) if is_ignored(key, reading)}
    names = ["" if column_key(name) in ignored and find(name, names) != at else name for at, name in enumerate(names)]
    require_distinct(names, source, "rename one, or leave them all out with --ignore")
    return names


def _distinct_for_query(names: list[str], reading: Reading, schema: Schema, source: str) -> list[str]:
    """Columns that share a name, and that the model does not read, are numbered: "note (1)", "note (2)"."""
    read = {column_key(name) for column in schema.columns for name in spellings(column.name, reading)}
    counters = {key: itertools.count(1) for key in _repeated(names) if key not in read}
    names = [f"{name} ({next(counters[key])})" if (key := column_key(name)) in counters else name for name in names]
    require_distinct(names, source)
    return names


def label_place(label: str, names: Sequence[str] | None, sheet: Sheet) -> int:
    """By name, or else by position: 1 is the first column, -1 the last. An index has no position."""
    if names and (place := find(label, names)) is not None:
        return place
    position = {"first": "1", "last": "-1"}.get(label, label)
    width = sheet.width - sheet.index_columns
    if re.fullmatch(r"-?\d+", position) and 1 <= abs(int(position)) <= width:
        return int(position) - 1 if int(position) > 0 else width + int(position)
    if names is None:
        raise InputError(
            f"{sheet.source} seems to have no header, so there is no column {label!r}. Give --label a position "
            f"from 1 to {sheet.width}, name the columns with `columns`, or pass --header"
        )
    return require([label], names, sheet.source, "--label")[0]


def _training_label(sheet: Sheet, names: list[str] | None, reading: Reading, notes: list[str]) -> int:
    """The place of the stated label, or else of a column with a usual name for one, or else of the last."""
    if reading.label is not None:
        return label_place(_in_file(reading.label, names, reading), names, sheet)
    for name in USUAL_LABELS:
        if (found := find(_in_file(name, names, reading), names or ())) is not None:
            return found
    last = sheet.width - sheet.index_columns - 1
    if names:
        notes.append(f"{sheet.source}: took the last column, {names[last]!r}, as the label; see --label")
    return last


def training_names(sheet: Sheet, reading: Reading, notes: list[str]) -> tuple[list[str], int]:
    """The columns' names and the label's place. Without a header they are x1, x2, ... and `label`."""
    names = _stated_names(sheet, reading)
    names = names and _distinct_for_training(names, reading, sheet.source)
    width = sheet.width - sheet.index_columns
    place = _training_label(sheet, names, reading, notes)
    if names is None:
        names = [f"x{number}" for number in range(1, sheet.width)]
        names.insert(place, "label")
    if not names[place] and sheet.header and is_ignored(sheet.header[place], reading):
        raise InputError(f"{sheet.source}: {sheet.header[place]!r} is ignored, so it cannot be the label; see --label")
    names[place] = names[place] or "label"
    if index := [name for name in names[width:] if name and name != names[place] and not is_ignored(name, reading)]:
        notes.append(f"{sheet.source}: the index {listing(index)} is read as a column; --ignore leaves it out")
    return names, place


def query_names(sheet: Sheet, reading: Reading, schema: Schema) -> list[str]:
    """The columns' names in a table to predict for. Without a header they follow the training data's order."""
    if names := _stated_names(sheet, reading):
        return _distinct_for_query(names, reading, schema, sheet.source)
    features = [name for name in schema.layout if name != schema.label]
    used = [column.name for column in schema.columns]
    for names in (features, used):
        if sheet.width == len(names):
            return names
        if sheet.width == len(names) + 1 and names is features:
            by_position = reading.label is not None and find(reading.label, [schema.label]) is None
            place = label_place(reading.label or "", None, sheet) if by_position else schema.layout.index(schema.label)
            return [*names[:place], schema.label, *names[place:]]
    raise InputError(f"{sheet.source} has {sheet.width} columns and no header; the model needs {listing(used, 20)}")
