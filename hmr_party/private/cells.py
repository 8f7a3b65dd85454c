"""Cells read one at a time: no cell has a say in how another is read."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hmr_common import limits
from hmr_common.data.cells import Arrow, CellReader, as_text, for_each_row, numeric_codes
from hmr_common.errors import InputError, listing
from hmr_common.names import code_key, label_key, label_spelling, tidy
from hmr_common.rows import Array
from hmr_common.settings import PartySettings, Reading

_NO_LABEL = ("", "?", "na", "n/a", "nan", "null", "#n/a")
_YES = ("1", "y", "yes", "true", "t")


def _thousands(mark: str) -> str:
    return "." if mark == "," else ","


def _pattern(mark: str) -> str:
    whole = rf"\d{{1,40}}|[1-9]\d{{0,2}}([{_thousands(mark)}]\d{{3}}){{1,9}}"
    return rf"^[-+]?(({whole})([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d{{1,2}})?%?$"


def numbers(cells: Arrow, codes: Sequence[str], decimal: str | None, semicolons: bool) -> Array:
    """NaN where a cell is no number. Unless `decimal` says, 1.234 has decimals, and 1,234 only among semicolons."""
    text, values = as_text(cells), np.full(len(cells), np.nan)
    marks = (decimal or ".,") if pa.types.is_string(cells.type) else "."
    for mark in marks:
        fits = np.isnan(values) & pc.match_substring_regex(text, _pattern(mark)).to_numpy(zero_copy_only=False)
        if semicolons and marks == ".," and mark == ".":
            fits &= ~pc.match_substring_regex(text, r"^[^.,]*,[^.,]*$").to_numpy(zero_copy_only=False)
        plain = pc.replace_substring(pc.replace_substring(text.filter(fits), _thousands(mark), ""), ",", ".")
        read = pc.cast(pc.utf8_rtrim(plain, "%"), pa.float64())
        values[fits] = pc.if_else(pc.ends_with(plain, "%"), pc.divide(read, 100.0), read).to_numpy()
    values[np.isin(values, numeric_codes(codes))] = np.nan
    return values


def dates(cells: Arrow, codes: Sequence[str], day_first: bool | None) -> Array:
    """Days since 1970. NaN where a cell is no date, or needs `day_first` and that is not set."""

    def days(cell: str) -> float:
        reader = CellReader(Reading(day_first=day_first), "", [])
        try:
            return float(reader.dates("", pa.array([cell], pa.string()), codes, np.zeros(1))[0])
        except InputError:
            return np.nan

    coded = as_text(cells).dictionary_encode()
    return for_each_row(np.array([days(cell) for cell in coded.dictionary.to_pylist()]), coded)


def consent(cells: Arrow) -> Array:
    return np.array([label_key(cell) in _YES for cell in as_text(cells).to_pylist()], bool)


def labels(
    spellings: Sequence[str], settings: PartySettings, codes: Sequence[str], coded: bool, notes: list[str]
) -> Array:
    """Each row's label after the party's label map, or "" if it has none or the policy bars it.

    A label that `classes` declares gets that spelling. Any other keeps its own, since merging two spellings would let
    one row choose the name of a class.
    """
    key = code_key if coded else label_key
    mapped = {key(old): new for old, new in settings.labels.items()}
    declared = {key(label): label_spelling(label) for label in settings.classes}
    absent = set(_NO_LABEL) - set(declared) - set(mapped) | {"", *map(key, codes)}
    barred = set(map(label_key, settings.policy.never_classes))
    barred |= {label_key(new) for old, new in settings.labels.items() if label_key(old) in barred}

    def read(spelling: str) -> str:
        label = settings.labels.get(tidy(spelling), mapped.get(key(spelling), spelling))
        if key(spelling) in absent or label_key(label) in barred or len(label) > limits.LABEL_CHARACTERS:
            return ""
        return declared.get(key(label), label_spelling(label))

    by_spelling = {spelling: read(spelling) for spelling in set(spellings)}
    if unseen := barred - set(map(label_key, [*by_spelling, *settings.classes, *settings.labels.values()])):
        notes.append(f"`never_classes` names {listing(sorted(unseen))}, which {settings.data} lacks; is it misspelt?")
    return np.array([by_spelling[spelling] for spelling in spellings], object)
