"""Columns of cells as numbers, dates or text, in the spellings that people and spreadsheets use."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser as date_parser
from numpy.typing import NDArray

from hmr_common.errors import InputError, listing
from hmr_common.names import tidy
from hmr_common.settings import ColumnType, Reading

Arrow = Any  # one column of cells, as a pyarrow array

_MISSING_WORDS = """
    ? - -- \u2013 \u2014 . na n/a n.a. #n/a #na <na> nan -nan nat null none missing \\n
    inf -inf +inf infinity -infinity #div/0! #value! #ref! #num! #name? #null!
"""
MISSING = frozenset(["", *_MISSING_WORDS.split()])
WORDS = ("none", "-", "--", "\u2013", "\u2014", "inf", "nat")  # of those, what can be a category in declared text
_PLAIN = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_STYLES = {
    ".": r"^[-+]?((\d+|[1-9]\d{0,2}(,\d{2,3})*,\d{3})(\.\d*)?|\.\d+)([eE][-+]?\d+)?%?$",
    ",": r"^[-+]?((\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?|,\d+)([eE][-+]?\d+)?%?$",
}
NUMBER = "|".join(_STYLES.values())
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\\.?"
DATE = (
    rf"(?i)^(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d|\d{{4}})|\d\d?\.?[- ]?{_MONTH}[- ,]*\d{{2,4}}"
    rf"|{_MONTH} \d\d?(st|nd|rd|th)?,? \d{{4}})([T :].*)?$"
)
SERIAL = r"^[1-7]\d{4}([.,]\d+)?$"  # Excel's count of days, for 1927 to 2119
_SERIAL_OF_1970 = 25569
_DAY_AND_MONTH = re.compile(r"(\d\d?)([-/.])(\d\d?)[-/.]\d")
_WITH_UNIT = r"^[-+(]?(?P<before>[$€£¥]?) ?-?[\d.,' ]*\d[.,]? ?(?P<after>[$€£¥]|[\pL_/°]{1,8}|[\pL/]{0,6}m[23]|)\)?$"
_SAMPLE = 5000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def _is_number(cells: Arrow) -> bool:
    return any(test(cells.type) for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal))


def _is_date(cells: Arrow) -> bool:
    return bool(pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type))


def as_text(cells: Arrow) -> Arrow:
    if _is_number(cells):
        cells = pc.if_else(pc.is_null(cells, nan_is_null=True), None, cells)
    text = pc.utf8_trim_whitespace(pc.fill_null(pc.cast(cells, pa.string()), ""))
    if _count(pc.starts_with(text, "'")):  # how a spreadsheet is told that this is no formula
        text = pc.replace_substring_regex(text, r"^'([=+@-])", r"\1")
    return text


def for_each_row(values: NDArray[Any], coded: Arrow) -> NDArray[Any]:
    """Spread one value for each distinct cell of a dictionary-encoded column over its rows."""
    return np.asarray(values[coded.indices.to_numpy()])


def _count(flags: Arrow) -> int:
    return int(pc.sum(flags).as_py() or 0)


def matching(text: Arrow, pattern: str) -> Arrow:
    return pc.filter(text, pc.match_substring_regex(text, pattern))


def _without_missing(cells: Arrow, codes: Sequence[str], words: bool = False) -> Arrow:
    text = as_text(cells)
    absent = pa.array([*MISSING.difference(WORDS if words else ()), *(code.strip().lower() for code in codes)])
    return pc.if_else(pc.is_in(pc.utf8_lower(text), absent), None, text)


def distinct_cells(cells: Arrow, codes: Sequence[str], words: bool = False) -> Arrow:
    """Those that are not missing, as they are written."""
    return pc.drop_null(_without_missing(pc.unique(cells), codes, words))


def spelt(cells: Arrow, codes: Sequence[str], words: bool, even_spaces: bool) -> NDArray[Any]:
    """Each cell's category, or "". With `words`, `None` and dashes are categories."""
    coded = as_text(cells).dictionary_encode()
    text = pc.utf8_normalize(pc.replace_substring_regex(coded.dictionary, r"^(-?\d+)[.,]0+$", r"\1"), "NFC")
    categories = pc.fill_null(_without_missing(text, codes, words), "").to_pylist()
    # Through the dictionary, so that equal cells share one string.
    return for_each_row(np.array([tidy(each) if even_spaces else each for each in categories], object), coded)


def as_prose(cells: Arrow, codes: Sequence[str]) -> NDArray[Any]:
    """As written, since "None" is an answer too. Only the stated codes are missing."""
    texts = pc.utf8_normalize(as_text(cells), "NFC")
    return np.array(pc.if_else(pc.is_in(texts, pa.array(codes, pa.string())), "", texts).to_pylist(), object)


def units_in(text: Arrow) -> Counter[str]:
    """How many cells have each unit or currency sign. Case does not tell units apart."""
    if not len(marked := matching(text, r"^[-+(]?[$€£¥]|\d[.,]?\s?[^\d.,eE+-]|\d ?[eE][^\d+-]")):
        return Counter()  # `_WITH_UNIT` is slow to compile
    parts = pc.drop_null(pc.extract_regex(pc.utf8_normalize(marked, "NFKC"), _WITH_UNIT))
    found = pc.value_counts(pc.binary_join_element_wise(parts.field("before"), parts.field("after"), ""))
    spellings: dict[str, str] = {}
    units: Counter[str] = Counter()
    for each in found.to_pylist():
        units[spellings.setdefault(each["values"].casefold(), each["values"])] += each["counts"]
    del units[""]
    return units


def _shared_unit(text: Arrow) -> str:
    """The unit that most cells have, if no second one is in use. One odd cell is a slip, and no second unit."""
    (unit, count), *others = units_in(text).most_common() or [("", 0)]
    slips = sum(count for _, count in others)
    return unit if count > (len(text) - text.null_count) / 2 and slips <= (count >= 20) else ""


def bare(text: Arrow) -> Arrow:
    """Without currency signs, a unit that the whole column shares, and spaces or apostrophes between thousands."""
    text = pc.utf8_normalize(text, "NFKC")
    if unit := _shared_unit(text):
        text = pc.replace_substring_regex(text, rf"(?i) ?\Q{unit}\E$", "")
    text = pc.replace_substring(pc.replace_substring_regex(text, r"[$€£¥]\s*|\s*[$€£¥]$|^'", ""), "\u2212", "-")
    text = pc.replace_substring_regex(text, r"^\((.*)\)$", r"-\1")
    return pc.replace_substring_regex(text, "[ \u00a0\u202f\u2009'\u2019](\\d{3}|%)", r"\1")


def numeric_codes(codes: Sequence[str]) -> list[float]:
    return [float(code) for code in (c.strip().replace(",", ".") for c in codes) if re.match(_PLAIN, code)]


def _cast(cells: Arrow) -> NDArray[np.float64] | None:
    """The cells as numbers, or None if one of them needs a slower reading."""
    try:
        return np.asarray(pc.cast(cells, pa.float64(), safe=False).to_numpy(zero_copy_only=False))
    except pa.ArrowInvalid:
        return None


class CellReader:
    """Reads one file's columns. What it learns about decimal marks and dates holds for the rest of the file."""

    def __init__(self, reading: Reading, source: str, notes: list[str], semicolons: bool = False) -> None:
        self._source, self._notes = source, notes
        self._doubtful_marks = "[.,]" if semicolons else ","
        self._stated_decimal = reading.decimal
        self._file_decimal: str | None = None
        self._decimals: dict[str, str] = {}
        self._day_first = reading.day_first
        self._warned: set[str] = set()
        self.units: dict[str, str] = {}  # by column, of the cells last read as numbers

    @property
    def undecided(self) -> bool:
        return not (self._stated_decimal or self._decimals)

    def study(self, columns: Mapping[str, Arrow]) -> None:
        """Find which decimal mark each column proves. Columns that prove none follow the others."""
        for name, cells in columns.items():
            if name in self._decimals or not pa.types.is_string(cells.type):
                continue
            marked = pc.filter(cells, pc.match_substring_regex(cells, "[.,]"))[:_SAMPLE]
            text = bare(as_text(marked))
            point, comma = (pc.match_substring_regex(text, _STYLES[mark]) for mark in ".,")
            proofs = {".": _count(pc.and_not(point, comma)), ",": _count(pc.and_not(comma, point))}
            if any(proofs.values()):
                self._decimals[name] = max(proofs, key=lambda mark: proofs[mark])
        marks = set(self._decimals.values())
        self._file_decimal = marks.pop() if len(marks) == 1 else None

    def marks_beside(self, name: str) -> set[str] | None:
        """The decimal marks of the other columns, if this one is read with a comma that nobody stated."""
        if self._stated_decimal or self._decimals.get(name) != ",":
            return None
        return {mark for other, mark in self._decimals.items() if other != name}

    def infer(self, cells: Arrow, codes: Sequence[str]) -> ColumnType | None:
        """The column's type, or None if it is empty."""
        if _is_number(cells):
            return "number" if cells.null_count < len(cells) else None
        if _is_date(cells):
            return "date"
        present = pc.drop_null(_without_missing(cells, codes))
        if not len(present):
            return None
        sample = present.take(np.unique(np.linspace(0, len(present) - 1, _SAMPLE).astype(int)))
        strays_allowed = max(0.05 * len(sample), 1 if len(sample) >= 5 else 0)
        if len(sample) - _count(pc.match_substring_regex(sample, DATE)) <= strays_allowed:
            return "date"
        numbers = _count(pc.match_substring_regex(bare(sample), NUMBER))
        return "number" if len(sample) - numbers <= strays_allowed else "text"

    def numbers(self, name: str, cells: Arrow, codes: Sequence[str], lines: NDArray[Any]) -> NDArray[np.float64]:
        """In double precision, which a long identifier needs if it is to be recognised."""
        values = np.array(self._numbers(name, cells, codes, lines), np.float64)
        values[np.isin(values, numeric_codes(codes)) | ~np.isfinite(values)] = np.nan
        if (huge := np.abs(values) > 1e30).any():
            raise InputError(f"{self._where(name, lines[huge.argmax()])}: numbers beyond 1e30 are not supported")
        return values

    def _numbers(self, name: str, cells: Arrow, codes: Sequence[str], lines: NDArray[Any]) -> Any:
        mark = self._stated_decimal or self._decimals.get(name) or self._file_decimal
        points_are_decimal = mark == "." or (mark is None and "." not in self._doubtful_marks)
        plain = points_are_decimal and pa.types.is_string(cells.type)
        if (plain or _is_number(cells)) and (values := _cast(cells)) is not None:
            return values
        original = _without_missing(cells, codes)
        if plain and (values := _cast(original)) is not None and (~np.isfinite(values)).sum() == original.null_count:
            return values  # only missing cells were in the way
        self._read_unit(name, original)
        text = bare(original)
        if mark is None:
            either = pc.and_(*(pc.match_substring_regex(text, style) for style in _STYLES.values()))
            unclear = pc.and_(pc.match_substring_regex(text, self._doubtful_marks), either)
            if (place := pc.index(unclear, True).as_py()) >= 0:
                raise InputError(
                    f"{self._where(name, lines[place])}: the mark in {original[place].as_py()!r} may mark "
                    "decimals or thousands; say which with --decimal ',' or --decimal '.'"
                )
        mark = mark or "."
        fits = pc.match_substring_regex(text, _STYLES[mark])
        other = pc.and_not(pc.match_substring_regex(text, _STYLES["," if mark == "." else "."]), fits)
        if _count(other) > max(1, 0.05 * len(text)):
            place = pc.index(other, True).as_py()
            raise InputError(
                f"{self._where(name, lines[place])}: {original[place].as_py()!r} does not fit the decimal mark "
                f"{mark!r}; use one mark throughout, or change --decimal"
            )
        self._note_strays(name, original, pc.invert(fits), lines, "number")
        text = pc.replace_substring(pc.if_else(fits, text, None), "," if mark == "." else ".", "")
        values = pc.cast(pc.utf8_rtrim(pc.replace_substring(text, ",", "."), "%"), pa.float64())
        return pc.if_else(pc.ends_with(text, "%"), pc.divide(values, 100.0), values).to_numpy(zero_copy_only=False)

    def _read_unit(self, name: str, text: Arrow) -> None:
        """Where few cells have letters, those are strays. A currency sign is a unit however few have it."""
        units = units_in(text)
        if units.total() <= (len(text) - text.null_count) / 2:
            units = Counter({unit: count for unit, count in units.items() if unit in "$€£¥"})
        if not units:
            return
        unit = _shared_unit(text) if len(units) > 1 else next(iter(units))
        if not unit or self.units.setdefault(name, unit).casefold() != unit.casefold():
            mixed = listing(dict.fromkeys(filter(None, [self.units.get(name), *units])))
            raise InputError(f"{self._source}, column {name!r}: it mixes the units {mixed}; convert it to one")

    def dates(self, name: str, cells: Arrow, codes: Sequence[str], lines: NDArray[Any]) -> NDArray[np.float64]:
        """Days since 1970."""
        if _is_date(cells):
            seconds = pc.cast(pc.cast(cells, pa.timestamp("s"), safe=False), pa.int64())
            return np.asarray(seconds.to_numpy(zero_copy_only=False) / 86400, np.float64)
        text = _without_missing(cells, codes)
        coded = pc.fill_null(text, "").dictionary_encode()
        spellings = coded.dictionary.to_pylist()
        day_first = self._order(name, spellings)
        days = for_each_row(np.array([_days(spelling, day_first) for spelling in spellings]), coded)
        self._note_strays(name, text, pc.and_(pc.is_valid(text), pa.array(np.isnan(days))), lines, "date")
        if len(serials := matching(coded.dictionary, SERIAL)) and f"serial {name}" not in self._warned:
            self._warned.add(f"serial {name}")
            example = serials[0].as_py()
            self._notes.append(
                f"{self._source}, column {name!r}: numbers are read as Excel serial dates, so {example!r} is "
                f"{_EPOCH + timedelta(_days(example, day_first)):%Y-%m-%d}. If that is wrong, write the dates out"
            )
        return np.asarray(days, np.float64)

    def _order(self, name: str, spellings: list[str]) -> bool:
        found = [match for match in map(_DAY_AND_MONTH.match, spellings) if match]
        proven = {order for match in found for order, part in ((True, 1), (False, 3)) if int(match[part]) > 12}
        if found and self._day_first is None and (proven or any(match[2] == "." for match in found)):
            self._day_first = False not in proven
        if found and (self._day_first is None or proven - {self._day_first}):
            raise InputError(
                f"{self._source}, column {name!r}: in dates such as {found[0].string!r} it is not clear whether "
                "the day comes first. Use one order throughout, and say which with --day-first or --month-first"
            )
        if name not in self._warned and any(re.match(r"\d\b", match.string[match.end() :]) for match in found):
            self._warned.add(name)
            self._notes.append(f"{self._source}, column {name!r}: two-digit years are read as within 50 years of today")
        return bool(self._day_first)

    def _where(self, name: str, line: object) -> str:
        return f"{self._source}, line {line}, column {name!r}"

    def _note_strays(self, name: str, text: Arrow, strays: Arrow, lines: NDArray[Any], kind: str) -> None:
        if not (count := _count(strays)):
            return
        place = pc.index(strays, True).as_py()
        what = f"{self._where(name, lines[place])}: {text[place].as_py()!r} is not a {kind}"
        if count > max(1, (len(text) - text.null_count) / 2):
            raise InputError(f"{what}, nor are most cells there. Check the column, or list its codes with --missing")
        if name not in self._warned:
            self._warned.add(name)
            self._notes.append(f"{what}; {count} such cell(s) read as missing. --missing or `types` settles it")


def _days(spelling: str, day_first: bool) -> float:
    if re.match(SERIAL, spelling):
        return float(spelling.replace(",", ".")) - _SERIAL_OF_1970
    if not re.match(DATE, spelling):
        return np.nan
    spelling = re.sub(r"^(\d\d?[A-Za-z]{3}\d+):", r"\1 ", spelling)  # SAS puts a colon before the time
    try:
        moment = date_parser.parse(spelling, dayfirst=day_first and not re.match(r"\d{4}", spelling))
    except (ValueError, OverflowError):
        return np.nan
    return float((moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH).total_seconds() / 86400)
