"""Where a column could be read in two ways: the notes that say which was taken, and how to choose the other."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hmr_common.data.cells.guessing import without_unit
from hmr_common.data.cells.rules import DATE, NUMBER, SERIAL, WORDS, Arrow, matching, spelt
from hmr_common.data.cells.units import units_in
from hmr_common.errors import listing
from hmr_common.names import column_key
from hmr_common.rows import Array

_STANDS_FOR_NUMBER = r"^([<>≤≥]=? ?[\d.,]+|\.[a-z])$"  # beyond a limit of detection, or missing in Stata and SAS
_LIST_OF_CHOICES = r"^([1-9]|[12]\d)(,[1-9]\d?)?$"
_RECENT_SERIAL = r"^(3[7-9]|4\d)\d{3}$"  # Excel's count of days, for 2001 to 2036
_ALL_NINES = r"-?99+(\.9+)?"
_MANY_SENTENCES = 20  # fewer may be the fixed answers of a form
_MANY = 5  # distinct numbers or dates; fewer may well be categories, such as 0, 1, 2 and 3+


def _first(cells: Arrow) -> str:
    return repr(cells[0].as_py())


def are_codes(distinct: Arrow) -> bool:
    """Zeros that pad a quantity bring every cell to one width. Any others are part of a code."""
    return len(matching(distinct, r"^0\d+$")) > 0 and len(pc.unique(pc.utf8_length(matching(distinct, r"^\d+$")))) > 1


def about_numbers(name: str, distinct: Arrow, as_codes: bool) -> str | None:
    """Of a column that looks like numbers. `distinct` are its cells that are not missing."""
    if len(padded := matching(distinct, r"^0\d+(\.\d+)?$")):
        if as_codes:
            return f"codes such as {_first(padded)} are read as text. If they are numbers, give --type '{name}=number'"
        return (
            f"as a number, {_first(padded)} loses its leading zeros. If it is a code, give --type '{name}=text'; "
            f"if not, --type '{name}=number'"
        )
    is_named = re.search(r"\b(date|dob)\b", column_key(name))
    may_be_dates = (is_named or len(distinct) >= 2 * _MANY) and re.match(SERIAL, distinct[0].as_py())
    if may_be_dates and len(matching(distinct, SERIAL if is_named else _RECENT_SERIAL)) == len(distinct):
        return f"{_first(distinct)} is read as a number. If it is an Excel serial date, give --type '{name}=date'"
    return None


def about_nines(name: str, values: Array) -> str | None:
    """Of a number such as -999 that recurs, and lies further from the rest than twice their whole range."""
    for end in (np.nanmin(values), np.nanmax(values)):
        if not re.fullmatch(_ALL_NINES, code := f"{end:.10g}"):
            continue
        count, rest = (values == end).sum(), values[(values != end) & ~np.isnan(values)]
        if count > 1 and len(rest) > 1 and np.abs(rest - end).min() > 2 * np.ptp(rest) > 0:
            return (
                f"{count:,} rows have {code}, and the others lie from {rest.min():g} to {rest.max():g}. "
                f"It is read as a number. If it is a code for a missing value, give --missing '{name}={code}'"
            )
    return None


def about_commas(name: str, distinct: Arrow, beside_points: bool, beside_commas: bool) -> str | None:
    """Of a column with decimal commas. A survey writes the ticked choices 2 and 10 in the same way."""
    marked = matching(distinct, ",")
    could_be_lists = len(matching(distinct, _LIST_OF_CHOICES)) == len(distinct)
    uneven = len(matching(marked, r",\d$")) and len(matching(marked, r",\d0$"))  # no program writes 2,1 and 2,10
    if len(marked) and (beside_points or (could_be_lists and (uneven or not beside_commas))):
        return (
            f"{_first(marked)} is read as a number with a decimal comma. If it is a list, give --type '{name}=text'; "
            f"if not, --type '{name}=number'"
        )
    return None


def about_text(name: str, distinct: Arrow) -> str | None:
    """Of a column that some cells keep from being numbers or dates."""
    units = units_in(distinct)
    if len(units) > 1 and units.total() > len(distinct) / 2:
        amounts = pc.unique(pc.replace_substring_regex(distinct, r"[^\d.,]", ""))
        if len(amounts) >= _MANY:
            return f"it mixes the units {listing(units)}. Convert it to one, or give --type '{name}=text'"
    for kind, pattern, cells in (("number", NUMBER, without_unit(distinct)), ("date", DATE, distinct)):
        others = pc.filter(distinct, pc.invert(pc.match_substring_regex(cells, pattern)))
        fitting = len(distinct) - len(others)
        telling = fitting and kind == "number" and len(matching(others, _STANDS_FOR_NUMBER)) == len(others)
        if len(others) and (telling or fitting >= max(_MANY, len(others))):
            return (
                f"it holds {kind}s, but also {listing(others.to_pylist(), 3)}. Read such cells as missing with "
                f"--missing or --type '{name}={kind}', or keep categories with --type '{name}=text'"
            )
    return None


def about_words(name: str, written: Arrow, codes: Sequence[str]) -> str | None:
    """Of a column of categories that has `None` or a dash, and blanks too: they hardly mean the same."""
    unlisted = pa.array(set(WORDS) - {code.lower() for code in codes}, pa.string())
    words = pc.filter(written, pc.is_in(pc.utf8_lower(written), unlisted))
    if len(words) and "" in written.to_pylist():
        return (
            f"{_first(words)} is read as missing, like the blank cells. If it is a category, give "
            f"--type '{name}=text'; if not, list it with --missing"
        )
    return None


def about_merging(distinct: Arrow) -> str | None:
    """Of categories that differ only in the zeros after a point, as the codes 250.0 and 250.00 do."""
    seen: dict[str, str] = {}
    cells = matching(distinct, r"^\d+\.0+$").to_pylist()
    for cell, category in zip(cells, spelt(pa.array(cells, pa.string()), (), False, False), strict=True):
        if seen.setdefault(category, cell) != cell:
            return (
                f"{seen[category]!r} and {cell!r} are read as one category. If they differ, add a letter to the codes"
            )
    return None


def about_prose(name: str, distinct: Arrow) -> str | None:
    """Of a column with many different cells, most of which are sentences: five words, or ten ideographs."""
    sentences = matching(distinct, r"(\pL\S*\s+){4}\S|[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{10}")
    if len(distinct) >= _MANY_SENTENCES and len(sentences) > len(distinct) / 2:
        return f"it looks like free text. To learn from its meaning, give --type '{name}=prose'"
    return None
