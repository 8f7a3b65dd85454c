"""Excel workbooks as numbered rows of text."""

import itertools
import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from io import StringIO
from typing import IO, Any
from xml.etree import ElementTree

from hmr_common import limits
from hmr_common.data.cells.rules import STORED
from hmr_common.data.readers.compression import seekable
from hmr_common.data.readers.grid import Line
from hmr_common.data.readers.opening import Opening, optional_reader
from hmr_common.errors import InputError, listing

Values = Sequence[Any]  # a row's cells, with None for an empty one
Merged = tuple[int, int, int]  # the first row, last row and first column of merged cells, counted from 1
_CELL_BYTES = 16  # about what xlrd takes for one
_LAST_ROW = 1 << 20  # of a sheet
_LAST_DAY = 2_957_000  # Python's calendar ends in 9999
_ELAPSED = re.compile(r"\[(h+|m+|s+)\]", re.IGNORECASE)  # in the format of a duration, as in [h]:mm
_XML = "{http://schemas.openxmlformats.org/spreadsheetml/2006/main}"


def _chosen(opening: Opening, sheets: Mapping[str, Any], shown: Callable[[Any], Iterable[Values] | None]) -> Any:
    """The sheet that is asked for, or the only one with a table; or, read plainly, the first.

    `shown` gives a sheet's rows, unless it is hidden.
    """

    def holds_table(sheet: Any) -> bool:
        return sum(sum(cell is not None for cell in row) > 1 for row in itertools.islice(shown(sheet) or (), 50)) > 1

    path, asked = opening.path, opening.reading.sheet
    if asked is not None:
        tables = [asked] if asked in sheets else []
    elif opening.plainly:
        visible = [name for name, sheet in sheets.items() if shown(sheet) is not None]
        if len(visible) > 1:
            opening.notes.append(f"{path}: read its first sheet, {visible[0]!r}; --sheet chooses another")
        tables = visible[:1]
    else:
        tables = [name for name, sheet in sheets.items() if holds_table(sheet)] or list(sheets)[:1]
    if len(tables) != 1:
        raise InputError(f"{path} has the sheets {listing(sheets)}; choose one with --sheet")
    return sheets[tables[0]]


def _as_cell(value: Any) -> str:
    return "" if value is None else f"{value}{STORED}" if isinstance(value, float) else str(value)


def _lines(opening: Opening, rows: Iterable[Values], merged: list[Merged]) -> Iterator[Line]:
    """A workbook stores the value of merged cells in the first alone. It belongs to each of their rows.

    Read plainly it stays in the first, since removing that row would otherwise change the others.
    """
    skip, starting = opening.reading.skip_rows, defaultdict(list)
    for first, last, column in () if opening.plainly else merged:
        starting[first].append((last, column))
    if firsts := [first for first, last, _ in merged if last > skip]:
        rule = "in each of their rows, and only in their first column"
        rule = "only in their first cell; unmerge them, and fill in the others" if opening.plainly else rule
        opening.notes.append(
            f"{opening.path} has merged cells, the first in row {min(firsts)}. Their value is read {rule}"
        )
    carried: dict[int, tuple[int, str]] = {}
    for number, row in enumerate(rows, start=1):
        cells = list(map(_as_cell, row))
        for last, column in starting.get(number, ()):
            carried[column] = last, cells[column - 1] if column <= len(cells) else ""
        for column, (last, value) in carried.items():
            if number <= last and any(cells):
                cells += [""] * (column - len(cells))
                cells[column - 1] = value
        if number > skip:
            yield number, cells


def _survey(xml: IO[bytes], never_calculated: bool) -> tuple[list[Merged], list[str]]:
    """The merged cells, and the formulas with no stored result. openpyxl tells of neither when it streams a sheet."""
    from openpyxl.utils import range_boundaries

    merged, uncalculated = [], []
    for _, element in ElementTree.iterparse(xml):
        if element.tag == f"{_XML}mergeCell":
            column, first, _, last = range_boundaries(element.attrib["ref"])
            merged.append((first or 1, last or limits.ROWS, column or 1))
        elif element.tag == f"{_XML}row":
            if int(element.get("r", "0")) > _LAST_ROW:  # openpyxl would count up to it
                raise SyntaxError
            for cell in element.iterfind(f"{_XML}c[{_XML}f]"):
                result = cell.findtext(f"{_XML}v")
                absent = result is None or (result == "" and cell.get("t") != "str")
                if absent or (never_calculated and result == "0"):  # XlsxWriter stores 0 for every formula
                    uncalculated.append(cell.get("r", ""))
            element.clear()
    return merged, uncalculated


def _without(rows: Iterable[Values], references: list[str]) -> Iterator[Values]:
    """The rows, with cells such as "B2" emptied."""
    from openpyxl.utils import coordinate_to_tuple

    places = {coordinate_to_tuple(reference) for reference in references if reference}
    for number, row in enumerate(rows, start=1):
        yield [None if (number, column) in places else cell for column, cell in enumerate(row, 1)] if places else row


def xlsx_lines(opening: Opening) -> Iterator[Line]:
    import openpyxl

    def shown(sheet: Any) -> Iterable[Values] | None:
        return sheet.iter_rows(max_row=50, values_only=True) if sheet.sheet_state == "visible" else None

    path = opening.path
    with seekable(path) as file:
        try:
            archive = zipfile.ZipFile(file)
            if sum(member.file_size for member in archive.infolist()) > limits.WORKBOOK_BYTES:
                raise InputError(f"{path} unpacks to over {limits.WORKBOOK_BYTES // limits.MB} MB; save it as CSV")
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # some writers record a wrong size, which would cut the table short
            sheet = _chosen(opening, {sheet.title: sheet for sheet in book.worksheets}, shown)
            settings = archive.read("xl/workbook.xml") if "xl/workbook.xml" in archive.namelist() else b""
            with sheet._get_source() as xml:
                merged, uncalculated = _survey(xml, b'fullCalcOnLoad="1"' in settings)
        except (zipfile.BadZipFile, zlib.error, KeyError, OSError, SyntaxError):
            raise InputError(f"{path} is damaged, or is not an .xlsx workbook") from None
        if uncalculated:
            opening.notes.append(
                f"{path}: the formulas in {listing(uncalculated, 3)} have no stored result, and are read as missing. "
                "Open the workbook in a spreadsheet program and save it"
            )
        rows = _without(sheet.iter_rows(values_only=True), uncalculated)
        yield from _lines(opening, rows, merged)


def xls_lines(opening: Opening) -> Iterator[Line]:
    path = opening.path
    xlrd = optional_reader("xlrd", path, "an .xls workbook")

    def value(cell: Any) -> Any:
        """As openpyxl gives it."""
        if cell.ctype == xlrd.XL_CELL_DATE and not 0 <= cell.value < 1 and abs(cell.value) < _LAST_DAY:
            display = book.format_map[book.xf_list[cell.xf_index].format_key].format_str
            if _ELAPSED.search(display):
                return timedelta(milliseconds=round(cell.value * 86_400_000))
        if cell.ctype == xlrd.XL_CELL_DATE and 0 <= cell.value < _LAST_DAY:
            moment = xlrd.xldate_as_datetime(cell.value, book.datemode)
            return moment.time() if cell.value < 1 else moment
        if cell.ctype == xlrd.XL_CELL_BOOLEAN:
            return bool(cell.value)
        if cell.ctype == xlrd.XL_CELL_ERROR:
            return xlrd.error_text_from_code.get(cell.value)
        if isinstance(cell.value, float) and cell.value.is_integer():
            return int(cell.value)
        return None if cell.value == "" else cell.value

    def rows(sheet: Any) -> Iterator[Values]:
        return ([value(cell) for cell in row] for row in sheet.get_rows())

    try:
        with seekable(path) as file:
            # Without `ragged_rows`, two cells in opposite corners make a grid of millions.
            options = {"formatting_info": True, "ragged_rows": True, "on_demand": True, "logfile": StringIO()}
            book = xlrd.open_workbook(file_contents=file.read(), **options)
        sheets, spanned = {}, 0
        for sheet in book:
            sheets[sheet.name] = sheet
            spanned += _CELL_BYTES * sheet.nrows * sheet.ncols
            if spanned > limits.WORKBOOK_BYTES:
                break
    except Exception as error:  # xlrd lets through whatever a damaged file causes
        raise InputError(
            f"{path} is not a table that HMR reads: it is damaged, has a password or is no workbook ({error}). "
            "Save it as CSV or .xlsx, without a password"
        ) from None
    if spanned > limits.WORKBOOK_BYTES:
        raise InputError(
            f"{path} unpacks to over {limits.WORKBOOK_BYTES // limits.MB} MB, since its sheets have cells far from "
            "the rest; delete those, or save the table as CSV"
        )
    sheet = _chosen(opening, sheets, lambda sheet: None if sheet.visibility else rows(sheet))
    merged = [(top + 1, bottom, left + 1) for top, bottom, left, _ in sheet.merged_cells]
    return _lines(opening, rows(sheet), merged)
