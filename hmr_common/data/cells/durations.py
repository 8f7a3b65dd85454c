"""Durations and times of day, in hours, whatever stored or wrote them. A time of day counts from midnight."""

import math
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hmr_common.data.cells import rules
from hmr_common.data.cells.rules import Arrow
from hmr_common.rows import Array

_HOUR, _DAY = 3600, 86_400
_MONTH, _YEAR = 30 * _DAY, 365 * _DAY  # as PostgreSQL's driver counts them
_UNITS = {
    "y yr yrs year years": _YEAR,
    "mo mon mons month months": _MONTH,
    "w wk wks week weeks": 7 * _DAY,
    "d day days": _DAY,
    "h hr hrs hour hours": _HOUR,
    "m min mins minute minutes": 60,
    "s sec secs second seconds": 1,
    "ms millisecond milliseconds": 1e-3,
    "us \u00b5s \u03bcs microsecond microseconds": 1e-6,
    "ns nanosecond nanoseconds": 1e-9,
}
_SECONDS = {name: seconds for names, seconds in _UNITS.items() for name in names.split()}
_LONGEST = 100  # characters
_SIXTY = r"[0-5]\d"
_CLOCK = rf"(?P<hours>\d+):(?P<minutes>{_SIXTY})(:(?P<seconds>{_SIXTY}([.,]\d+)?))?"
# 8:30 PM. A zone is passed over, since it is the local clock that says whether it is night.
_TIME_OF_DAY = re.compile(rf"(?=\d\d?:){_CLOCK} ?((?P<half>[ap])\.?m\.?|z|(?<=:\d\d:\d\d)[-+]\d\d(:?\d\d)?)")
_ZONE_AFTER_FRACTION = re.compile(r"(:\d\d[.,]\d+)[-+]\d\d(:?\d\d)?$")
# 17 days 19:14:00, or 1h 30m. Each term has its own sign, as in pandas' "-1 days +23:00:00". A point before three
# digits is decimal, but a comma there may mark thousands, so it is not read.
_TERM = rf"([-+]?\d+(?:\.\d+|,\d\d?)?) ?({'|'.join(_SECONDS)})(?![a-z])"
_TERMS = re.compile(rf"(@ )?(?P<terms>({_TERM},? ?)*)((?P<sign>[-+]?){_CLOCK})?(?P<ago>ago)?")
_DAYS_AND_CLOCK = re.compile(r"^\+?(\d+)[ .](?=\d\d?:\d\d:)")  # as standard SQL, SPSS and .NET write it
_ISO_UNITS = (_YEAR, _MONTH, 7 * _DAY, _DAY, _HOUR, 60, 1)
_ISO = re.compile(
    r"([-+]?)p(?=t?-?\d)(?:#y)?(?:#m)?(?:#w)?(?:#d)?(?:t(?:#h)?(?:#m)?(?:#s)?)?".replace("#", r"(-?\d+(?:[.,]\d+)?)")
)


def _number(text: str | None) -> float:
    return float((text or "0").replace(",", "."))


def _on_the_clock(found: re.Match[str]) -> float:
    return _number(found["hours"]) * _HOUR + _number(found["minutes"]) * 60 + _number(found["seconds"])


def _seconds(text: str) -> float:
    if found := _ISO.fullmatch(text):
        sign, *amounts = found.groups()
        total = sum(_number(amount) * unit for amount, unit in zip(amounts, _ISO_UNITS, strict=True))
        return -total if sign == "-" else total
    if found := _TIME_OF_DAY.fullmatch(text):
        if not found["half"]:
            return _on_the_clock(found)
        start = 12 * _HOUR if found["half"] == "p" else 0
        return start + _on_the_clock(found) % (12 * _HOUR) if int(found["hours"]) <= 12 else math.nan
    found = _TERMS.fullmatch(_DAYS_AND_CLOCK.sub(r"\1 days ", text))
    if not found or not (found["terms"] or found["hours"]):
        return math.nan
    total = sum(_number(amount) * _SECONDS[unit] for amount, unit in re.findall(_TERM, found["terms"]))
    total += -_on_the_clock(found) if found["sign"] == "-" else _on_the_clock(found)
    return -total if found["ago"] else total


def _in_hours(seconds: Array | float) -> Array:
    """By way of whole microseconds, so that a text and a stored value agree to the last digit."""
    return np.asarray(np.rint(np.multiply(seconds, 1e6)) / (_HOUR * 1e6))


def _seconds_in(spelling: str) -> float:
    if len(spelling) > _LONGEST:
        return math.nan
    return _seconds(_ZONE_AFTER_FRACTION.sub(r"\1", " ".join(spelling.lower().split())))


def hours(spelling: str) -> float:
    """Read one text. It gives NaN if that is no duration, as a bare number is not."""
    return float(_in_hours(_seconds_in(spelling)))


def in_hours(cells: Arrow, codes: Sequence[str]) -> Array:
    """Read a column, with NaN where a cell is missing or is no duration."""
    if rules.is_duration(cells) and not codes:
        return _in_hours(rules.stored_seconds(cells))
    coded = pc.fill_null(rules.without_missing(cells, codes), "").dictionary_encode()
    seconds = np.array([_seconds_in(spelling) for spelling in coded.dictionary.to_pylist()])
    return rules.for_each_row(_in_hours(seconds), coded)


def count_durations(text: Arrow) -> int:
    """Count the texts that are durations. Where most are like `3W` and `4S`, they are codes, and none counts."""
    with_digits = rules.matching(text, r"^[-+@ pPtT]*\d")
    if len(rules.matching(with_digits, r"^[\d.,]+ ?\pL$")) > len(text) / 2:
        return 0
    return int(np.isfinite(in_hours(with_digits, ())).sum()) if len(with_digits) else 0


def of_intervals(cells: Arrow) -> Arrow:
    """Arrow's months, days and nanoseconds, which DuckDB gives, become the texts that PostgreSQL would write."""

    def written(months: int, days: int, nanoseconds: int) -> str:
        years = int(months / 12)
        return f"{years} years {months - 12 * years} mons {days} days {rules.clock_text(nanoseconds / 1e9)}"

    return pa.array([cell and written(*cell) for cell in cells.to_pylist()], pa.string())
