"""Working out from a file's rows what type each column has, and how its numbers and dates are written."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hmr_common.data.cells import durations, rules
from hmr_common.data.cells.misfits import Misfits, are_many
from hmr_common.data.cells.rules import DATE, DAY_AND_MONTH, NUMBER, OTHER_MARK, STYLES, Arrow, count
from hmr_common.data.cells.units import shared_unit
from hmr_common.rows import Array
from hmr_common.schema import Notation
from hmr_common.settings import ColumnType, Reading

_SAMPLE = 5000


def without_unit(text: Arrow) -> Arrow:
    """As `cells.bare`, with the unit that the whole column shares."""
    return rules.bare(text, shared_unit(text))


def guess_type(given: Arrow, codes: Sequence[str]) -> ColumnType | None:
    """The column's type, or None if it is empty."""
    if rules.is_number(given):
        return "number" if given.null_count < len(given) else None
    if rules.is_date(given):
        return "date"
    if rules.is_duration(given):
        return "duration" if given.null_count < len(given) else None
    present = pc.drop_null(rules.without_missing(given, codes))
    if not len(present):
        return None
    sample = present.take(np.linspace(0, len(present) - 1, min(len(present), _SAMPLE)).astype(int))
    strays_allowed = max(0.05 * len(sample), 1 if len(sample) >= 5 else 0)
    if len(sample) - count(pc.match_substring_regex(sample, DATE)) <= strays_allowed:
        return "date"
    numbers = count(pc.match_substring_regex(without_unit(sample), NUMBER))
    # pandas and PostgreSQL write a duration of whole days as a number with a unit.
    if len(sample) - numbers <= strays_allowed and shared_unit(sample) not in ("day", "days"):
        return "number"
    if len(sample) - durations.count_durations(sample) <= strays_allowed:
        return "duration"
    return "number" if len(sample) - numbers <= strays_allowed else "text"


def _has_points(given: Arrow) -> bool:
    if pa.types.is_string(given.type):
        return count(pc.match_substring_regex(given, r"^\s*-?\d*\.\d+\s*$")) > 0
    return bool(pa.types.is_floating(given.type))


def _is_pointed(marked: Arrow) -> bool:
    """Whether no cell has a comma or a second point, and one of the first proves the point."""
    proves = any(re.fullmatch(r"-?\d+\.(\d\d?|\d{4,})", cell) for cell in marked[:20].to_pylist())
    return proves and rules.plain_numbers(marked, ()) is not None


def _proven_mark(given: Arrow) -> str | None:
    """The decimal mark that more cells prove."""
    marked = rules.matching(given, "[.,]")[:_SAMPLE]
    if not len(marked):
        return None
    if _is_pointed(marked):
        return "."  # as below, but quicker
    text = without_unit(rules.as_text(marked))
    point, comma = (pc.match_substring_regex(text, STYLES[mark]) for mark in ".,")
    proofs = {".": count(pc.and_not(point, comma)), ",": count(pc.and_not(comma, point))}
    return max(proofs, key=lambda mark: proofs[mark]) if any(proofs.values()) else None


class Guesser:
    """Guesses one file's notation. What it learns of decimal marks and dates holds for the rest of the file."""

    def __init__(self, reading: Reading, misfits: Misfits, semicolons: bool) -> None:
        self._misfits = misfits
        self._doubtful_marks = "[.,]" if semicolons else ","
        self._stated_decimal = reading.decimal
        self._file_decimal: str | None = None
        self._decimals: dict[str, str] = {}
        self._has_points = False
        self._day_first = reading.day_first

    @property
    def undecided(self) -> bool:
        return not (self._stated_decimal or self._decimals)

    def study(self, columns: Mapping[str, Arrow]) -> None:
        """Find which decimal mark each column proves. Columns that prove none follow the others."""
        for name, given in columns.items():
            self._has_points = self._has_points or _has_points(given)
            if name not in self._decimals and pa.types.is_string(given.type) and (mark := _proven_mark(given)):
                self._decimals[name] = mark
        marks = set(self._decimals.values())
        self._file_decimal = marks.pop() if len(marks) == 1 else None

    def marks_beside(self, name: str) -> set[str] | None:
        """The decimal marks of the other columns, if this one is read with a comma that nobody stated."""
        if self._stated_decimal or self._decimals.get(name) != ",":
            return None
        return {mark for other, mark in self._decimals.items() if other != name}

    def notation(self, name: str, kind: ColumnType, given: Arrow, codes: Sequence[str], lines: Array) -> Notation:
        if kind == "date":
            return Notation(day_first=self._order(given, codes))
        if kind == "duration":  # for any bare numbers
            return Notation(decimal="," if self._mark(name) == "," else ".")
        return self._marks(name, given, codes, lines) if kind == "number" else Notation()

    def _mark(self, name: str) -> str | None:
        return self._stated_decimal or self._decimals.get(name) or self._file_decimal

    def as_stored(self, name: str, given: Arrow, codes: Sequence[str]) -> Arrow:
        """A column of plain numbers as a typed file would store it, which is quicker to read. Any other as it is."""
        mark = self._mark(name)
        points_are_decimal = mark == "." or (mark is None and "." not in self._doubtful_marks)
        if not points_are_decimal or rules.is_number(given) or (values := rules.plain_numbers(given, codes)) is None:
            return given
        return given if np.isnan(values).all() else pa.array(values, from_pandas=True)

    def _marks(self, name: str, given: Arrow, codes: Sequence[str], lines: Array) -> Notation:
        mark = self._mark(name)
        if rules.is_number(self.as_stored(name, given, codes)):
            return Notation(decimal="." if mark == "." or self._has_points else "")
        written = rules.without_missing(given, codes)
        text = rules.bare(written, None)
        styles = {each: pc.match_substring_regex(text, style) for each, style in STYLES.items()}
        if mark is None:
            unclear = pc.and_(pc.match_substring_regex(text, self._doubtful_marks), pc.and_(*styles.values()))
            self._misfits.of_unclear_marks(name, written, unclear, lines)
            return Notation(decimal="." if self._has_points else "")
        other = OTHER_MARK[mark]
        misfit = pc.and_not(styles[other], styles[mark])
        if count(misfit):
            what = f"does not fit the decimal mark {mark!r}; use one mark throughout, or change --decimal"
            self._misfits.of_cells(name, written, misfit, lines, what, stops=are_many(count(misfit), len(text)))
        has_thousands = count(pc.and_(styles[mark], pc.match_substring(text, other)))
        return Notation(decimal=OTHER_MARK[other], thousands=other if has_thousands else "")

    def _order(self, given: Arrow, codes: Sequence[str]) -> bool | None:
        if self._day_first is None and not rules.is_date(given):
            spellings = rules.distinct_cells(given, codes).to_pylist()
            found = [match for match in map(DAY_AND_MONTH.match, spellings) if match]
            orders = [rules.orders_of(match.string) for match in found]
            if {False} in orders:
                self._day_first = False
            elif {True} in orders or any(match[2] == "." for match in found):
                self._day_first = True
        return self._day_first
