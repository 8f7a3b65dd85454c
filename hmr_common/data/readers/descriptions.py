"""Rows under a header that describe the columns or give their units, and hold no data."""

import itertools
import re
from collections import Counter
from collections.abc import Collection

from hmr_common.data.cells.rules import MISSING

_MOST_ROWS = 4
# A number, date or time, perhaps with a bound or a unit, as in "<0.5" and "70 kg"; or a Stata or SAS code such as ".a".
VALUE = re.compile(r"(?!1/\D)[-+\u2212$€£¥(<>=≤≥~'\s]*[.,]?\d[\d.,'\s/:T+-]*(e[-+]?\d+|[^\d=]{0,8})|\.[a-z]", re.I)


def _is_closed(column: list[str]) -> bool:
    """Whether a new category would be a surprise. Its chance is the share of those seen once (Good and Turing)."""
    return len(column) >= 10 and sum(count == 1 for count in Counter(column).values()) < 0.05 * len(column)


def _describes(row: list[str], below: list[list[str]], missing: Collection[str]) -> bool:
    """Whether the row has words where the others have numbers or known categories, and shares no word with them."""
    words = values = new_categories = others = 0
    for place, cell in enumerate(row):
        if cell.casefold() in missing:
            continue
        if VALUE.fullmatch(cell):
            values += 1
            continue
        column = [other[place] for other in below if place < len(other) and other[place].casefold() not in missing]
        if cell in column:
            return False
        if sum(bool(VALUE.fullmatch(other)) for other in column) > 0.8 * len(column):
            words += 1
        elif _is_closed(column):
            new_categories += 1
        else:
            others += 1
    if values > words / 4:  # a few units look like values: "0-100"
        return False
    return words + new_categories > 1 or (words == 1 and not others)


def description_rows(header: list[str], rows: list[list[str]], codes: Collection[str]) -> list[list[str]]:
    """The first of `rows`, as far as they are descriptions. `codes` stand for a missing value."""
    missing = MISSING | {code.strip().casefold() for code in codes}
    stripped = ([cell.strip() for cell in row] for row in rows)
    rows = list(itertools.takewhile(lambda row: row != header, stripped))  # joined files repeat their descriptions
    for count in range(min(_MOST_ROWS, len(rows) - 1), 0, -1):
        if all(_describes(row, rows[count:], missing) for row in reversed(rows[:count])):
            return rows[:count]
    return []
