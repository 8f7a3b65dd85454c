"""The table in a text file or a workbook, found with no guess that rests on its rows. Compare `layout`."""

import codecs
import csv
import itertools
from collections.abc import Iterator

from hmr_common.data.readers.compression import unpacked
from hmr_common.data.readers.grid import Line, checked_separator, text_lines
from hmr_common.data.readers.layout import Layout
from hmr_common.data.readers.opening import Opening
from hmr_common.errors import InputError
from hmr_common.names import column_key

_MARKS = {"utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)}
_SWITCHING = ("iso2022", "hz", "utf-7")  # in these, a few bytes change the meaning of all that follow


def _has_header(opening: Opening) -> bool:
    return not opening.reading.columns if opening.reading.header is None else opening.reading.header


def _encoding(opening: Opening) -> str:
    if stated := opening.reading.encoding:
        if codecs.lookup(stated).name.startswith(_SWITCHING):
            raise InputError(
                f"in {stated}, one row of {opening.path} can change how the next is read; save it as UTF-8"
            )
        return stated
    with unpacked(opening.path) as file:
        start = file.read(4)
    return next((encoding for encoding, marks in _MARKS.items() if start.startswith(marks)), "utf-8-sig")


def _cells(text: str, separator: str) -> list[str] | None:
    """None if the line leaves a quotation mark open, or has too long a cell."""
    # An open mark makes the reader ask for the second line.
    reader = csv.reader([text.strip() if separator == " " else text, ""], delimiter=separator, skipinitialspace=True)
    try:
        cells = next(reader)
    except csv.Error:
        return None
    return cells if reader.line_num == 1 else None


def of_text(opening: Opening) -> tuple[Layout, str]:
    """With the separator, which is the header's most common. Each line is one row, whatever its quotation marks."""
    path, skip = opening.path, opening.reading.skip_rows
    texts = enumerate(text_lines(opening, _encoding(opening), skip), skip + 1)
    filled = ((number, text) for number, text in texts if text.strip())
    top = list(itertools.islice(filled, 1))
    usual = max(",;\t|", key=top[0][1].count) if top and _has_header(opening) else ","
    separator = checked_separator(opening.reading.separator or usual)
    if top and _has_header(opening) and _cells(top[0][1], separator) is None:
        raise InputError(f"{path}, line {top[0][0]}: the header leaves a quotation mark open, or is too long")

    def lines() -> Iterator[Line]:
        unclosed = []
        for number, text in itertools.chain(top, filled):
            if (cells := _cells(text, separator)) is None:
                unclosed.append(number)
            else:
                yield number, cells
        if unclosed:
            opening.notes.append(
                f"{path}: left out {len(unclosed):,} line(s) that leave a quotation mark open or are too long, such as "
                f"line {unclosed[0]}. Each line is one row here, so cells with line breaks need Parquet or JSON Lines"
            )

    return of_lines(lines(), opening, padded=False), separator


def of_lines(lines: Iterator[Line], opening: Opening, padded: bool) -> Layout:
    """The first line is the header, unless `columns` names the columns. `padded` lines omit their last blanks."""
    filled = (line for line in lines if any(cell.strip() for cell in line[1]))
    header = [cell.strip() for cell in next(filled, (0, []))[1]] if _has_header(opening) else None
    if not (width := len(header or opening.reading.columns)):
        raise InputError(f"{opening.path}: with `epsilon`, a table needs a header, or its columns' names in --columns")
    if header and opening.known and not set(map(column_key, opening.known)) & set(map(column_key, header)):
        opening.notes.append(
            f"{opening.path}: with `epsilon`, the first line is taken for the header. "
            "If it is not, see --skip-rows, --columns and, for a workbook, --sheet"
        )

    def even() -> Iterator[Line]:
        ragged = []
        for number, cells in filled:
            if any(cells[width:]) or (len(cells) < width and not padded):
                ragged.append(number)
            else:
                yield number, (cells + [""] * width)[:width]
        if ragged:
            opening.notes.append(
                f"{opening.path}: left out {len(ragged):,} line(s) that do not have {width} fields, such as line "
                f"{ragged[0]}. Mend them, or see --separator and --skip-rows"
            )

    return Layout(header, width, even())
