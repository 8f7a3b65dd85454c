"""Finding the table in a grid of text: title rows, the header and its descriptions, blank rows and ragged ones."""

import itertools
import operator
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from hmr_common import limits
from hmr_common.data.cells.rules import MISSING
from hmr_common.data.readers.descriptions import VALUE, description_rows
from hmr_common.data.readers.grid import Line
from hmr_common.errors import InputError, listing
from hmr_common.names import column_key
from hmr_common.settings import Reading

_NUMERIC = re.compile(r"[-+\u2212$€£]?\s*[.,]?\d[\d.,'\s/:T-]*([eE][-+]?\d+)?\s*[%$€£]?")
USUAL_LABELS = ("label", "class", "target")
SAMPLE_ROWS = 200
_MOST_TITLE_ROWS = 30


@dataclass(frozen=True)
class Layout:
    header: list[str] | None
    width: int
    lines: Iterator[Line]

    def keeps_all(self, table: Any) -> bool:
        """Whether `lines` would pass on every row of an Arrow table: none is blank, a total or the header again."""
        starts = {"", self.header[0] if self.header else ""}
        doubtful = [cell for cell in pc.unique(table[0]).to_pylist() if cell.strip() in starts or is_total(cell)]
        rows = table.filter(pc.is_in(table[0], pa.array(doubtful, pa.string())))
        for row in zip(*rows.to_pydict().values(), strict=True):
            cells = [cell.strip() for cell in row]
            if not any(cells) or cells == self.header or is_total(row[0]):
                return False
        return True


def is_total(cell: str) -> bool:
    return cell.strip(" :").casefold() in ("total", "totals", "grand total", "sum")


def _filled(cells: list[str]) -> int:
    return len(cells) - list(map(str.strip, cells)).count("")


def _reach(cells: list[str]) -> int:
    return next((place for place in range(len(cells), 0, -1) if cells[place - 1].strip()), 0)


def _is_numeric(cell: str) -> bool:
    return bool(_NUMERIC.fullmatch(cell.strip()))


def _is_numbering(cells: list[str]) -> bool:
    """Whether these are the names that pandas gives by default."""
    return len(cells) > 3 and any(c == [str(i) for i in range(len(c))] for c in (cells, cells[1:], cells[:-1]))


def _may_be_data(header: list[str], below: list[list[str]]) -> bool:
    """Whether a header has a gap, a value, or a word that comes again in its own column."""
    if _is_numbering(header):
        return False
    if any(cell.casefold() in MISSING or VALUE.fullmatch(cell) for cell in itertools.dropwhile(operator.not_, header)):
        return True
    rows = (cells for row in below if (cells := [cell.strip() for cell in row]) != header)
    return any(name and name == cell for row in rows for name, cell in zip(header, row, strict=False))


def _looks_like_header(first: list[str], below: list[list[str]]) -> bool | None:
    """None where all is text and nothing tells. Taking a row for the header would send its cells to the peers."""
    cells = [cell.strip() for cell in first]
    if _is_numbering(cells):
        return True
    words_over_numbers = numbers = repeats = 0
    for place, cell in enumerate(cells):
        if cell.casefold() in MISSING:
            continue
        column = [row[place].strip() for row in below if place < len(row)]
        column = [value for value in column if value.casefold() not in MISSING]
        numbers += _is_numeric(cell)
        repeats += cell in column and not _is_numeric(cell)
        words_over_numbers += not _is_numeric(cell) and sum(map(_is_numeric, column)) > 0.8 * len(column) > 0
    if words_over_numbers:
        return words_over_numbers > 1 or numbers == 0 or (repeats == 0 and not _is_numeric(cells[-1]))
    return None if numbers == 0 and repeats < max(1, len(cells) / 2) else False


def _is_not_blank(line: Line) -> bool:
    cells = line[1]
    return any(cells) and bool(cells[0].strip() or _filled(cells))


def _usual_width(rows: list[list[str]], padded: bool) -> int:
    wide = [row for row in rows if _filled(row) > 1] or rows
    return max(map(_reach, wide)) if padded else Counter(map(len, reversed(wide))).most_common(1)[0][0]


def _header_and_width(
    rows: list[list[str]], has_header: bool, width: int, padded: bool
) -> tuple[list[str] | None, int]:
    """`rows` begin with the table's first. A separator at the end of every line makes no column."""
    if not has_header:
        used = max(map(_reach, rows))
        return None, used if used == width - 1 else width
    header = [cell.strip() for cell in rows[0]]
    if len(header) == width - 1 and not padded and _has_row_names(rows[1:]):
        header = ["", *header]
    width = min(max(width, _reach(header)), max(map(_reach, [*rows, header])))
    return (header + [""] * width)[:width], width


def _expected_names(row: list[str], known: set[str]) -> set[str]:
    return (known or set(USUAL_LABELS)) & set(map(column_key, row))


def find_layout(
    lines: Iterator[Line], reading: Reading, known: Collection[str], source: str, notes: list[str], padded: bool
) -> Layout:
    """`known` are names that a header is expected to hold. `padded` is for workbooks, which omit last blanks."""
    lines = filter(_is_not_blank, lines)
    sample = [_within_limit(line, source) for line in itertools.islice(lines, SAMPLE_ROWS)]
    rows = [cells for _, cells in sample]
    if not rows:
        raise InputError(f"{source} is empty")
    width = _usual_width(rows, padded)
    expected = {column_key(name) for name in known if not _is_numeric(name)}
    start, has_header = _first_row(rows, width, reading, expected)
    if has_header is None:
        raise InputError(
            f"{source}: it is not clear whether line {sample[start][0]} is a header; "
            "name the --label, or pass --header or --no-header"
        )
    if start:
        notes.append(f"{source}: skipped {start} title row(s) above line {sample[start][0]}")
    header, width = _header_and_width(rows[start:], has_header, width, padded)
    below = sample[start + has_header :]
    described = _descriptions(header, below, reading, source, notes) if header else []
    below = below[len(described) :]
    is_vouched_for = reading.header or _expected_names(header or [], expected)
    if header and not is_vouched_for and _may_be_data(header, [cells for _, cells in below]):
        notes.append(f"{source}: took line {sample[start][0]} as the header; if it is a row of data, pass --no-header")
    body = _even(itertools.chain(below, lines), width, source, notes, padded)
    body = _without_headings(body, header, described) if header else body
    return Layout(header, width, _without_total(body, source, notes))


def _within_limit(line: Line, source: str) -> Line:
    number, cells = line
    if len(cells) > limits.COLUMNS and _reach(cells) > limits.COLUMNS:
        raise InputError(f"{source}, line {number}: {len(cells):,} columns, and the limit is {limits.COLUMNS:,}")
    return number, cells[: limits.COLUMNS + 1]


def _descriptions(
    header: list[str], below: list[Line], reading: Reading, source: str, notes: list[str]
) -> list[list[str]]:
    codes = [code for codes in reading.missing.values() for code in codes]
    described = description_rows(header, [cells for _, cells in below], codes)
    for (number, _), cells in zip(below, described, strict=False):
        notes.append(
            f"{source}: skipped line {number}, which seems to hold descriptions or units "
            f"({listing(filter(None, cells), 3)}). If it is data, list its words with --missing, or move it down"
        )
    return [(cells + [""] * len(header))[: len(header)] for cells in described]


def _without_headings(lines: Iterator[Line], header: list[str], described: list[list[str]]) -> Iterator[Line]:
    """Files that were joined repeat the header, and the descriptions straight after it."""
    in_heading = False
    for number, cells in lines:
        if in_heading or cells[-1].strip() == header[-1]:
            stripped = [cell.strip() for cell in cells]
            in_heading = stripped == header or (in_heading and stripped in described)
        if not in_heading:
            yield number, cells


def _without_total(lines: Iterator[Line], source: str, notes: list[str]) -> Iterator[Line]:
    """Drop a last row that starts with "Total", unless other rows start so too."""
    held, totals = None, 0
    for line in lines:
        if held:
            yield held
        total = is_total(line[1][0])
        totals += total
        held = line if total and totals == 1 else None
        if not held:
            yield line
    if held:
        notes.append(f"{source}: skipped line {held[0]}, which holds totals")


def _has_row_names(rows: list[list[str]]) -> bool:
    """R writes row names under no heading at all."""
    return len({row[0] for row in rows}) == len(rows) and any(row[-1].strip() for row in rows)


def _named_header(rows: list[list[str]], candidates: list[int], known: set[str]) -> int | None:
    """The first of those rows with an expected name that no row below it has."""
    names = partial(_expected_names, known=known)
    for place in candidates:
        above, row = rows[max(place - 1, 0)], rows[place]
        below = [other for other in rows[place + 1 :][:50] if other != row]
        if names(row) - set().union(*map(names, below)):
            # Descriptions often repeat a name. The header is then the row above, unless that has gaps.
            describes = place and names(above) >= names(row) and _filled(above) >= _filled(row)
            return place - bool(describes)
    return None


def _first_row(rows: list[list[str]], width: int, reading: Reading, known: set[str]) -> tuple[int, bool | None]:
    top = rows[:_MOST_TITLE_ROWS]
    fullest = max(map(_filled, rows))
    full = [place for place, row in enumerate(top) if _filled(row) > 0.6 * fullest and len(row) >= width - 1]
    if reading.header is not False:
        if (named := _named_header(rows, full[:3], known)) is not None:
            return named, True
        verdict = full and (reading.header or _looks_like_header(top[full[0]], rows[full[0] + 1 :]))
        if verdict or (verdict is None and not known):
            return full[0], True if verdict else None
    data = (p for p, row in enumerate(top) if p in full or (_filled(row) > 1 and any(map(_is_numeric, row))))
    return next(data, 0), bool(reading.header)


def _even(lines: Iterator[Line], width: int, source: str, notes: list[str], padded: bool) -> Iterator[Line]:
    remarks = 0
    for number, cells in lines:
        if len(cells) != width:
            if not padded and len(cells) == 1 and not _is_numeric(cells[0]):
                if not (remarks := remarks + 1) > 1:
                    notes.append(f"{source}: skipped line {number} and any others that hold only a remark")
                continue
            if _reach(cells) > width or (len(cells) < width and not padded):
                raise InputError(
                    f"{source}, line {number}: {len(cells)} fields where the table has {width}. Mend the line, "
                    "quote cells that hold the separator, or set --separator or --skip-rows"
                )
            cells = (cells + [""] * width)[:width]
        yield number, cells
