"""A table's file, opened with no guess that rests on its rows."""

import codecs
import csv
import io
import itertools
import re
from collections.abc import Iterator
from dataclasses import replace

from hmr_common.data.compression import unpacked
from hmr_common.data.grid import Line, checked_separator
from hmr_common.data.layout import Layout
from hmr_common.data.sheets import Sheet, from_layout
from hmr_common.data.table_files import FORMATS, first_bytes, open_sheet
from hmr_common.data.workbooks import xls_lines, xlsx_lines
from hmr_common.errors import InputError
from hmr_common.settings import PartySettings

_WORKBOOKS = {b"PK\x03\x04": xlsx_lines, b"\xd0\xcf\x11\xe0": xls_lines}


def _has_header(settings: PartySettings) -> bool:
    return not settings.columns if settings.header is None else settings.header


def _texts(settings: PartySettings, start: bytes, notes: list[str]) -> Iterator[str]:
    marked = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    encoding = settings.encoding or ("utf-16" if marked else "utf-8-sig")
    try:
        with unpacked(settings.data) as raw, io.TextIOWrapper(raw, encoding, "replace", newline="") as file:
            for text in itertools.islice(file, settings.skip_rows, None):
                if "\ufffd" in text:
                    notes.append(f"{settings.data}: some letters cannot be read as {encoding}; give --encoding")
                yield text
    except LookupError:
        raise InputError(f"there is no encoding {encoding!r}; see --encoding") from None


def _text_sheet(settings: PartySettings, start: bytes, notes: list[str]) -> Sheet:
    texts = _texts(settings, start, notes)
    first = next(texts, "")
    usual = max(",;\t|", key=first.count) if _has_header(settings) else ","
    separator = checked_separator(settings.separator or usual)
    every = (text.strip() if separator == " " else text for text in itertools.chain([first], texts))
    reader = csv.reader(every, delimiter=separator, skipinitialspace=True)

    def lines() -> Iterator[Line]:
        while True:
            number = settings.skip_rows + reader.line_num + 1
            try:
                yield number, next(reader)
            except StopIteration:
                return
            except csv.Error as error:
                notes.append(f"{settings.data}: left out line {number} ({error})")

    return replace(_sheet(lines(), settings, notes, padded=False), semicolons=separator == ";")


def _sheet(lines: Iterator[Line], settings: PartySettings, notes: list[str], padded: bool) -> Sheet:
    """`padded` is for workbooks, which omit a row's last blanks."""
    filled = (line for line in lines if any(cell.strip() for cell in line[1]))
    header = [cell.strip() for cell in next(filled, (0, []))[1]] if _has_header(settings) else None
    if not (width := len(header or settings.columns)):
        raise InputError(f"{settings.data}: a private run needs a header, or the columns' names in --columns")

    def even() -> Iterator[Line]:
        ragged = []
        for number, cells in filled:
            if any(cells[width:]) or (len(cells) < width and not padded):
                ragged.append(number)
            else:
                yield number, (cells + [""] * width)[:width]
        if ragged:
            notes.append(
                f"{settings.data}: left out {len(ragged):,} line(s) that do not have {width} fields, such as line "
                f"{ragged[0]}. Mend them, or see --separator and --skip-rows"
            )

    return from_layout(Layout(header, width, even()), str(settings.data))


def open_plainly(settings: PartySettings, notes: list[str]) -> Sheet:
    """The first line is the header, and its most common separator the file's. The encoding is Unicode."""
    path = settings.data
    if not path.is_file() or path.suffix.lower() == ".npz":
        return open_sheet(path, settings, (), notes)
    start = first_bytes(path)
    if read := _WORKBOOKS.get(start[:4]):
        return _sheet(read(path, settings, notes), settings, notes, padded=True)
    if any(re.match(mark, start) for mark in FORMATS):  # these state their own names and types
        return open_sheet(path, settings, (), notes)
    return _text_sheet(settings, start, notes)
