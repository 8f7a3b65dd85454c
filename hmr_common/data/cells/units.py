"""The units and currency signs that a column's numbers are written with."""

from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc

from hmr_common.data.cells.rules import LONGEST_UNIT, UNIT, Arrow, matching

CURRENCIES = frozenset("$€£¥")
_WITH_UNIT = rf"^[-+(]?(?P<before>[$€£¥]?) ?-?[\d.,' ]*\d[.,]? ?(?P<after>[$€£¥]|{UNIT}|)\)?$"


def units_in(text: Arrow) -> Counter[str]:
    """How many cells have each unit or currency sign. Case does not tell units apart."""
    if not len(marked := matching(text, r"^[-+(]?[$€£¥]|\d[.,]?\s?[^\d.,eE+-]|\d ?[eE][^\d+-]")):
        return Counter()  # `_WITH_UNIT` is slow to compile
    parts = pc.drop_null(pc.extract_regex(pc.utf8_normalize(marked, "NFKC"), _WITH_UNIT))
    parts = pc.filter(parts, pc.less_equal(pc.utf8_length(parts.field("after")), LONGEST_UNIT))
    found = pc.value_counts(pc.binary_join_element_wise(parts.field("before"), parts.field("after"), ""))
    spellings: dict[str, str] = {}
    units: Counter[str] = Counter()
    for each in found.to_pylist():
        units[spellings.setdefault(each["values"].casefold(), each["values"])] += each["counts"]
    del units[""]
    return units


def has_percent_sign(given: Arrow) -> bool:
    """Search the column's bytes at once, since nearly every column has none. A slice may show its neighbours'."""
    content = bytes(given.buffers()[2] or b"") if pa.types.is_string(given.type) else b""
    return b"%" in content or "\uff05".encode() in content


def percent_signs(text: Arrow) -> tuple[Arrow, Arrow]:
    """Flag the numbers that have a percent sign, and those that have none. Zero is the same either way."""
    is_amount = pc.match_substring_regex(text, r"^\PL*[1-9]")
    has_sign = pc.match_substring_regex(text, r"[%\x{ff05}]\)?$")
    return pc.and_(is_amount, has_sign), pc.and_not(is_amount, has_sign)


def shared_unit(text: Arrow) -> str:
    """The unit that most cells have, if no second one is in use. One odd cell is a slip, and no second unit."""
    (unit, count), *others = units_in(text).most_common() or [("", 0)]
    slips = sum(count for _, count in others)
    return unit if count > (len(text) - text.null_count) / 2 and slips <= (count >= 20) else ""
