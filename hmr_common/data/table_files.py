"""Which reader opens a table. A new file format is one reader and one line in `FORMATS`."""

import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from hmr_common.data import grid
from hmr_common.data.compression import check_unpacked, unpacked
from hmr_common.data.layout import find_layout
from hmr_common.data.npz import load_npz
from hmr_common.data.parquet import read_parquet
from hmr_common.data.sheets import Sheet, from_arrow, from_layout, to_arrow
from hmr_common.data.statistics_files import read_statistics
from hmr_common.data.workbooks import xls_lines, xlsx_lines
from hmr_common.errors import InputError
from hmr_common.settings import Reading


def _text(path: Path, reading: Reading, known: Collection[str], notes: list[str]) -> Sheet:
    encoding, separator = grid.dialect(path, reading, notes)
    text = grid.TextFile(path, reading, encoding, separator)
    layout = find_layout(text.lines(), reading, known, str(path), notes, False)
    return replace(from_layout(layout, str(path), text), semicolons=separator == ";")


def _workbook(
    read: Callable[..., Iterator[grid.Line]], path: Path, reading: Reading, known: Collection[str], notes: list[str]
) -> Sheet:
    lines = read(path, reading, notes)
    return from_layout(find_layout(lines, reading, known, str(path), notes, padded=True), str(path))


def _npz(path: Path) -> Sheet:
    """`x` as unnamed columns, then `y` if the archive has it."""
    x, y = load_npz(path, labelled=False)
    table = to_arrow(x) if y is None else to_arrow(x).append_column("label", pa.array(y))
    return from_arrow(table, str(path))


# By a pattern for a file's first bytes once it is unpacked, since names lie. Anything else is text.
FORMATS: dict[bytes, Callable[[Path, Reading, Collection[str], list[str]], Sheet]] = {
    rb"PK\x03\x04": partial(_workbook, xlsx_lines),
    rb"\xd0\xcf\x11\xe0": partial(_workbook, xls_lines),
    rb"PAR1(?![ -~\t\r\n])": read_parquet,  # a text file's first column may be called PAR1
    rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01": partial(read_statistics, "Stata", "read_dta"),
    rb"\0{12}\xc2\xea\x81\x60": partial(read_statistics, "SAS", "read_sas7bdat"),
    rb"HEADER RECORD\*{7}LIB": partial(read_statistics, "SAS", "read_xport"),
    rb"\$FL[23]": partial(read_statistics, "SPSS", "read_sav"),
}


def first_bytes(path: Path) -> bytes:
    """Enough of the unpacked file to tell its format by."""
    try:
        check_unpacked(path)
        with unpacked(path) as file:
            return file.read(32)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def open_sheet(data: Any, reading: Reading, known: Collection[str], notes: list[str]) -> Sheet:
    """`data` is a path, a DataFrame, dicts or an array. Remarks on what was skipped or assumed go to `notes`."""
    if not isinstance(data, Path):
        return from_arrow(to_arrow(data), "the table")
    if data.exists() and not data.is_file():
        raise InputError(f"{data} is not a regular file; a table is read more than once, so it cannot be a pipe")
    if data.suffix.lower() == ".npz" and data.exists():
        return _npz(data)
    start = first_bytes(data)
    read = next((read for mark, read in FORMATS.items() if re.match(mark, start)), _text)
    return read(data, reading, known, notes)
