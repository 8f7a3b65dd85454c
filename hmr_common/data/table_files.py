"""Which reader opens a table. A new file format is one reader and one line in `FORMATS`."""

from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from hmr_common.data import grid
from hmr_common.data.layout import find_layout
from hmr_common.data.npz import load_npz
from hmr_common.data.parquet import read_parquet
from hmr_common.data.sheets import Sheet, chunk_rows, from_batches, from_layout, to_arrow
from hmr_common.errors import InputError
from hmr_common.settings import Reading


def _text(path: Path, reading: Reading, known: Collection[str], notes: list[str]) -> Sheet:
    encoding, separator = grid.dialect(path, reading, notes)
    text = grid.TextFile(path, reading, encoding, separator)
    layout = find_layout(text.lines(), reading, known, str(path), notes, False)
    return replace(from_layout(layout, str(path), text), semicolons=separator == ";")


def _workbook(path: Path, reading: Reading, known: Collection[str], notes: list[str]) -> Sheet:
    lines = grid.workbook_lines(path, reading)
    return from_layout(find_layout(lines, reading, known, str(path), notes, padded=True), str(path))


def _from_arrow(table: Any, source: str) -> Sheet:
    return from_batches(iter(table.to_batches(chunk_rows(table.num_columns))), table.schema, source)


def _npz(path: Path) -> Sheet:
    """`x` as unnamed columns, then `y` if the archive has it."""
    x, y = load_npz(path, labelled=False)
    table = to_arrow(x) if y is None else to_arrow(x).append_column("label", pa.array(y))
    return _from_arrow(table, str(path))


# By a file's first bytes, since names lie. Anything else is text.
FORMATS: dict[bytes, Callable[[Path, Reading, Collection[str], list[str]], Sheet]] = {
    b"PK\x03\x04": _workbook,
    b"PAR1": read_parquet,
}


def open_sheet(data: Any, reading: Reading, known: Collection[str], notes: list[str]) -> Sheet:
    """`data` is a path, a DataFrame or an array. Remarks on what was skipped or assumed go to `notes`."""
    if not isinstance(data, Path):
        return _from_arrow(to_arrow(data), "the table")
    if data.exists() and not data.is_file():
        raise InputError(f"{data} is not a regular file; a table is read more than once, so it cannot be a pipe")
    try:
        with data.open("rb") as file:
            start = file.read(4)
    except OSError as error:
        raise InputError(f"cannot read {data}: {error.strerror}") from None
    if data.suffix.lower() == ".npz":
        return _npz(data)
    return FORMATS.get(start, _text)(data, reading, known, notes)
