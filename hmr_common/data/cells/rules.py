"""Cells as numbers, dates or text, in the spellings that people and spreadsheets use.

Each function here gives a cell the same result whatever the other cells are, and no cell makes it fail.
"""

import re
import warnings
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from functools import lru_cache, partial
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser as date_parser
from numpy.typing import NDArray

from hmr_common import deadlines
from hmr_common.names import code_key, tidy

Arrow = Any  # one column of cells, as a pyarrow array

_MISSING_WORDS = """
    ? - -- \u2013 \u2014 . na n/a n.a. #n/a #na <na> nan -nan nat null none missing \\n
    inf -inf +inf infinity -infinity #div/0! #value! #ref! #num! #name? #null!
"""
MISSING = frozenset(["", *_MISSING_WORDS.split()])
WORDS = ("none", "-", "--", "\u2013", "\u2014", "inf", "nat")  # of those, what can be a category in declared text
# Follows a stored number that has to travel among texts, as in a workbook, to say that its point marks no thousands.
# It counts as white space, so all other code passes over it.
STORED = "\x1f"
_USUAL_GAPS = pa.array(["", "NA", "NaN", "nan", "?"])
_TO_DOUBLE = pc.CastOptions.unsafe(pa.float64())
_NULL, _BLANK = pa.scalar(None, pa.string()), pa.scalar("")  # made once, since that is slow
_PLAIN = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
STYLES = {  # by decimal mark
    ".": r"^[-+]?((\d+|[1-9]\d{0,2}(,\d{2,3})*,\d{3})(\.\d*)?|\.\d+)([eE][-+]?\d+)?%?$",
    ",": r"^[-+]?((\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?|,\d+)([eE][-+]?\d+)?%?$",
}
OTHER_MARK: dict[str, Literal[".", ","]] = {".": ",", ",": "."}
NUMBER = "|".join(STYLES.values())
UNIT = r"[\pL_/°]+|[\pL/]*m[23]"
LONGEST_UNIT = 8  # characters. As a bound inside `UNIT`, it would make that ten times as slow to compile.
_SHORT_ENDING = rf"\d[.,]? ?\D{{0,{LONGEST_UNIT - 1}}}.$"
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\\.?"
DATE = (
    rf"(?i)^(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d|\d{{4}})|\d\d?\.?[- ]?{_MONTH}[- ,]*\d{{2,4}}"
    rf"|{_MONTH} \d\d?(st|nd|rd|th)?,? \d{{4}})([T :].*)?$"
)
SERIAL = r"^[1-7]\d{4}([.,]\d+)?$"  # Excel's count of days, for 1927 to 2119
_SERIAL_OF_1970 = 25569
DAY_AND_MONTH = re.compile(r"(\d\d?)([-/.])(\d\d?)[-/.]\d")
_TICKS_A_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
_GLANCE = 100  # cells
_LONGEST_DATE = 100  # characters
_WIDEST_ZONE = timedelta(hours=15)  # beyond it, "22:00-23:00" is a span of time and no offset from Greenwich
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def is_number(cells: Arrow) -> bool:
    return any(test(cells.type) for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal))


def is_date(cells: Arrow) -> bool:
    return bool(pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type))


def is_duration(cells: Arrow) -> bool:
    """A time of day is the duration since midnight."""
    return bool(pa.types.is_duration(cells.type) or pa.types.is_time(cells.type))


def stored_seconds(cells: Arrow) -> NDArray[np.float64]:
    """Read typed durations in any resolution, with NaN for a missing one."""
    ticks = cells.cast(pa.int32() if pa.types.is_time32(cells.type) else pa.int64())
    return np.asarray(ticks.to_numpy(zero_copy_only=False) / _TICKS_A_SECOND[cells.type.unit])


def clock_text(seconds: float) -> str:
    """Write a duration as in `25:30:00.000000`."""
    minutes, rest = divmod(round(abs(seconds), 6), 60)
    return f"{'-' * (seconds < 0)}{minutes // 60:02.0f}:{minutes % 60:02.0f}:{rest:09.6f}"


def count(flags: Arrow) -> int:
    return int(flags.true_count)


def as_text(cells: Arrow) -> Arrow:
    if pa.types.is_duration(cells.type):  # Arrow would write the stored integer, without its unit
        return pa.array([clock_text(each) if each == each else "" for each in stored_seconds(cells).tolist()], "string")
    text = cells if pa.types.is_string(cells.type) else pc.cast(cells, pa.string())
    if pa.types.is_floating(cells.type):
        # Whole numbers are written out, as they would be in a column of integers, and not as 1e+10.
        whole = pc.and_(pc.equal(pc.floor(cells), cells), pc.less(pc.abs(cells), 2.0**63))
        digits = pc.cast(pc.cast(pc.if_else(whole, cells, None), pa.int64(), safe=False), pa.string())
        text = pc.if_else(pc.is_nan(cells), None, pc.coalesce(digits, text))
    text = pc.utf8_trim_whitespace(pc.coalesce(text, _BLANK) if text.null_count else text)
    if count(pc.starts_with(text, "'")):  # how a spreadsheet is told that this is no formula
        text = pc.replace_substring_regex(text, r"^'([=+@-])", r"\1")
    return text


def written_out(cells: Arrow) -> Arrow:
    """Cells of any type as text that reads the same, so that they can stand beside other texts."""
    if pa.types.is_string(cells.type):
        return cells
    if pa.types.is_timestamp(cells.type):
        cells = pc.cast(_in_seconds(cells), cells.type, safe=False)
    return pc.binary_join_element_wise(as_text(cells), "", STORED if is_number(cells) else "")


def for_each_row(values: NDArray[Any], coded: Arrow) -> NDArray[Any]:
    """Spread one value for each distinct cell of a dictionary-encoded column over its rows."""
    return np.asarray(values[coded.indices.to_numpy()])


def matching(text: Arrow, pattern: str) -> Arrow:
    return pc.filter(text, pc.match_substring_regex(text, pattern))


def recoded(cells: Arrow, recode: Mapping[str, str]) -> Arrow:
    """Each cell that `recode` names is replaced, once. Case and spacing do not count."""
    if not recode:
        return cells
    by_key = {code_key(old): new for old, new in recode.items()}
    coded = as_text(cells).dictionary_encode()
    new = [recode.get(cell, by_key.get(code_key(cell))) for cell in coded.dictionary.to_pylist()]
    return pc.coalesce(pa.array(new, pa.string()).take(coded.indices), written_out(cells))


@lru_cache(maxsize=64)
def _absent(codes: tuple[str, ...], words: bool) -> Arrow:
    return pa.array([*MISSING.difference(WORDS if words else ()), *(code.strip().lower() for code in codes)])


def without_missing(cells: Arrow, codes: Sequence[str], words: bool = False) -> Arrow:
    """As text, with null for a missing cell."""
    text = as_text(cells)
    return pc.if_else(pc.is_in(pc.utf8_lower(text), _absent(tuple(codes), words)), _NULL, text)


def distinct_cells(cells: Arrow, codes: Sequence[str], words: bool = False) -> Arrow:
    """Those that are not missing, as they are written."""
    return pc.drop_null(without_missing(pc.unique(cells), codes, words))


def spelt(cells: Arrow, codes: Sequence[str], words: bool, even_spaces: bool) -> NDArray[Any]:
    """Each cell's category, or "". With `words`, `None` and dashes are categories."""
    coded = as_text(cells).dictionary_encode()
    text = pc.utf8_normalize(pc.replace_substring_regex(coded.dictionary, r"^(-?\d+)[.,]0+$", r"\1"), "NFC")
    categories = pc.fill_null(without_missing(text, codes, words), "").to_pylist()
    # Through the dictionary, so that equal cells share one string.
    return for_each_row(np.array([tidy(each) if even_spaces else each for each in categories], object), coded)


def as_prose(cells: Arrow, codes: Sequence[str]) -> NDArray[Any]:
    """As written, since "None" is an answer too. Only the stated codes are missing."""
    texts = pc.utf8_normalize(as_text(cells), "NFC")
    return np.array(pc.if_else(pc.is_in(texts, pa.array(codes, pa.string())), "", texts).to_pylist(), object)


def bare(text: Arrow, unit: str | None) -> Arrow:
    """Without currency signs, spaces or apostrophes between thousands, and that unit. None stands for any unit."""
    text = pc.utf8_normalize(text, "NFKC")
    if unit:
        text = pc.replace_substring_regex(text, rf"(?i) ?\Q{unit}\E$", "")
    elif unit is None and count(pc.match_substring_regex(text, r"\d.*[^\d.,%]")):  # `UNIT` is slow to compile
        stripped = pc.replace_substring_regex(text, rf"(\d[.,]?) ?({UNIT})$", r"\1")
        text = pc.if_else(pc.match_substring_regex(text, _SHORT_ENDING), stripped, text)
    text = pc.replace_substring(pc.replace_substring_regex(text, r"[$€£¥]\s*|\s*[$€£¥]$|^'", ""), "\u2212", "-")
    text = pc.replace_substring_regex(text, r"^\((.*)\)$", r"-\1")
    return pc.replace_substring_regex(text, "[ \u00a0\u202f\u2009'\u2019](\\d{3}|%)", r"\1")


def numeric_codes(codes: Sequence[str]) -> list[float]:
    return [float(code) for code in (c.strip().replace(",", ".") for c in codes) if re.match(_PLAIN, code)]


def _cast(cells: Arrow) -> NDArray[np.float64] | None:
    try:
        return np.array(pc.call_function("cast", [cells], _TO_DOUBLE).to_numpy(zero_copy_only=False))
    except pa.ArrowInvalid:
        return None


def _without_usual_gaps(text: Arrow) -> Arrow:
    """Part of what `without_missing` does, in a fifth of the time."""
    gaps = pc.is_in(text, _USUAL_GAPS)
    return pc.if_else(gaps, _NULL, text) if count(gaps) else text


def plain_numbers(cells: Arrow, codes: Sequence[str]) -> NDArray[np.float64] | None:
    """The quick way, for a column of nothing but numbers as programs write them, and missing cells. Else None."""
    if is_number(cells):
        return _cast(cells)
    if not pa.types.is_string(cells.type):
        return None
    if len(cells) > 10 * _GLANCE and plain_numbers(cells[:_GLANCE], codes) is None:
        return None  # a cast is slow to fail
    for without_gaps in (_without_usual_gaps, partial(without_missing, codes=codes)):
        present = without_gaps(cells)
        values = _cast(present)
        if values is not None and np.count_nonzero(np.isfinite(values)) == len(present) - present.null_count:
            return values
    return None


def numbers(cells: Arrow, codes: Sequence[str], thousands: str, unit: str | None, one_style: bool) -> NDArray[Any]:
    """NaN where a cell is no number.

    Most cells show their own decimal mark. In `1.234` and `1,234` the mark is decimal unless it is `thousands`.
    With `one_style`, a cell in which the mark for `thousands` stands before decimals is no number.
    """
    if (thousands != "." or is_number(cells)) and (values := plain_numbers(cells, codes)) is not None:
        return values
    text = bare(without_missing(cells, codes), unit)
    point, comma = (pc.match_substring_regex(text, STYLES[mark]) for mark in ".,")
    own_style = comma if thousands == "." else point
    fits = own_style if one_style else pc.or_(point, comma)
    # Of a cell that fits both styles, whether it is taken in that of the decimal comma.
    preferred = pa.scalar(False) if thousands == "," else pc.match_substring(text, ",")
    if thousands == ".":
        preferred = pc.invert(pc.ends_with(pc.cast(cells, pa.string()), STORED))
    by_comma = pc.and_(comma, pc.or_(pc.invert(point), preferred))
    with_point = pc.replace_substring(pc.replace_substring(text, ".", ""), ",", ".")
    text = pc.if_else(fits, pc.if_else(by_comma, with_point, pc.replace_substring(text, ",", "")), None)
    read = pc.cast(pc.utf8_rtrim(text, "%"), pa.float64())
    return np.array(pc.if_else(pc.ends_with(text, "%"), pc.divide(read, 100.0), read).to_numpy(zero_copy_only=False))


def _in_seconds(cells: Arrow) -> Arrow:
    return pc.cast(cells, pa.timestamp("s", getattr(cells.type, "tz", None)), safe=False)


def dates(cells: Arrow, codes: Sequence[str], day_first: bool | None) -> NDArray[np.float64]:
    """Days since 1970. NaN where a cell is no date, does not fit `day_first`, or needs it and it is None."""
    if is_date(cells):
        return np.asarray(pc.cast(_in_seconds(cells), pa.int64()).to_numpy(zero_copy_only=False) / 86400, np.float64)
    coded = pc.fill_null(without_missing(cells, codes), "").dictionary_encode()
    with warnings.catch_warnings(action="ignore"):  # of a time zone that dateutil does not know
        return for_each_row(np.array([days(spelling, day_first) for spelling in coded.dictionary.to_pylist()]), coded)


def orders_of(spelling: str) -> set[bool]:
    """The values of `day_first` that a date can be read with."""
    found = DAY_AND_MONTH.match(spelling)
    return {order for order, month in ((True, 3), (False, 1)) if not found or int(found[month]) <= 12}


def days(spelling: str, day_first: bool | None) -> float:
    """One cell of `dates`."""
    deadlines.check()
    if re.match(SERIAL, spelling, re.ASCII):
        return float(spelling.replace(",", ".")) - _SERIAL_OF_1970
    if len(spelling) > _LONGEST_DATE or not re.match(DATE, spelling):
        return np.nan
    orders = orders_of(spelling) - (set() if day_first is None else {not day_first})
    found = DAY_AND_MONTH.match(spelling)
    # Those who write dates with points put the day first.
    is_unclear = found and len(orders) > 1 and found[2] != "." and int(found[1]) != int(found[3])
    if not orders or is_unclear:
        return np.nan
    spelling = re.sub(r"^(\d\d?[A-Za-z]{3}\d+):", r"\1 ", spelling)  # SAS puts a colon before the time
    try:
        moment = date_parser.parse(spelling, dayfirst=bool(found) and True in orders)
        if abs(moment.utcoffset() or timedelta()) > _WIDEST_ZONE:
            return np.nan
        return float((moment.replace(tzinfo=moment.tzinfo or UTC) - EPOCH).total_seconds() / 86400)
    except Exception:  # dateutil lets through whatever an odd time causes
        return np.nan
