"""The dates and times of Stata, SAS and SPSS. Each is stored as a number, and only its display format says so."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hmr_common.data.cells.rules import Arrow, clock_text
from hmr_common.rows import Array

_DAY = 86_400
_FURTHEST = 7000 * 365 * _DAY  # from 1970; no date lies beyond it


class Clock(NamedTuple):
    """What a stored 1 stands for, and what 0 does. A time of day or a duration has no origin."""

    unit: float | str  # seconds, or one of Stata's periods
    origin: str = ""


_STATA_PERIODS = {"w": 52, "m": 12, "q": 4, "h": 2, "y": 1}  # in a year
_SAS_TIMES = "TIME|TIMEAMPM|TOD|HHMM|(B|E|IS)8601TM"
_SAS_MOMENTS = "DATETIME|DATEAMPM|MDYAMPM|DT(DATE|MONYY|WKDATX|YEAR|YYQC)|(B|E|IS)8601D[TNXZ]|NLDATM.*|[A-Z]{3}DFDT"
_SAS_DAYS = (
    "DATE|DAY|DOWNAME|JULDAY|JULIAN|MONNAME|MONTH|MONYY|QTRR?|WEEKDAT[EX]|WEEKDAY|WEEK[UVW]|WORDDAT[EX]|YEAR|YYMON"
    "|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|(B|E|IS)8601DA|NLDATE.*|[A-Z]{3}DF(DD|DE|MY|WDX|WKX)|MINGUO|NENGO"
)
# For each program, patterns for whole formats. The first that fits is taken.
_CLOCKS = {
    "Stata": {
        r"%-?t[cC][Hh]H?:MM(:SS(\.s+)?)?": Clock(0.001),
        r"%-?t[cC].*": Clock(0.001, "1960-01-01"),
        r"%-?t?d.*": Clock(_DAY, "1960-01-01"),
        **{f"%-?t{period}.*": Clock(period, "1960-01-01") for period in _STATA_PERIODS},
    },
    "SAS": {
        rf"({_SAS_TIMES})[\d.]*": Clock(1),
        rf"({_SAS_MOMENTS})[\d.]*": Clock(1, "1960-01-01"),
        rf"({_SAS_DAYS})[\d.]*": Clock(_DAY, "1960-01-01"),
    },
    "SPSS": {
        r"D?TIME[\d.]*": Clock(1),
        r"([AEJS]?DATE|DATETIME|YMDHMS|QYR|MOYR|WKYR)[\d.]*": Clock(1, "1582-10-14"),
    },
}


def clock_of(program: str, display_format: str | None) -> Clock | None:
    return next((clock for form, clock in _CLOCKS[program].items() if re.fullmatch(form, display_format or "")), None)


def _start_of_period(stored: Array, period: str) -> Array:
    """In seconds from 1960. Stata counts years from 0, and the other periods from 1960."""
    in_a_year = _STATA_PERIODS[period]
    years, part = np.divmod(np.nan_to_num(stored - 1960 * (period == "y")).clip(-1e6, 1e6).astype(int), in_a_year)
    months, weeks = (0, part) if period == "w" else (part * 12 // in_a_year, 0)
    start = np.datetime64("1960-01") + (12 * years + months).astype("timedelta64[M]")
    days = (start - np.datetime64("1960-01-01")).astype("timedelta64[D]").astype(int) + 7 * weeks
    return np.where(np.isnan(stored), np.nan, days * _DAY)


def as_durations(stored: Array, clock: Clock) -> Arrow:
    """Give the numbers of a clock with no origin their unit. One beyond any date is null."""
    known = np.abs(stored) < _FURTHEST / float(clock.unit)
    microseconds = np.where(known, stored, 0) * float(clock.unit) * 1e6
    return pa.array(np.rint(microseconds).astype(np.int64), pa.duration("us"), mask=~known)


def as_moments(stored: Array, clock: Clock) -> Arrow:
    """Timestamps, or text such as `25:30:00.000000` where the clock has no origin. A number beyond any date is null."""
    with np.errstate(over="ignore"):
        seconds = _start_of_period(stored, clock.unit) if isinstance(clock.unit, str) else stored * clock.unit
    seconds = seconds + (np.datetime64(clock.origin, "s").astype(int) if clock.origin else 0)
    known = np.abs(seconds) < _FURTHEST
    if not clock.origin:
        return pa.array(
            [clock_text(each) if fits else None for each, fits in zip(seconds.tolist(), known, strict=True)],
            pa.string(),
        )
    whole = np.where(known, seconds, 0).round(6).astype(np.int64)
    if clock.unit == _DAY or isinstance(clock.unit, str):
        return pa.array((whole // _DAY).astype(np.int32), pa.date32(), mask=~known)
    return pa.array(whole, pa.timestamp("s"), mask=~known)
