"""Any table, as named columns that arrive a chunk at a time. A new file format is a function in `_FORMATS`."""

import itertools
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hmr_common import limits
from hmr_common.data import grid
from hmr_common.data.cells import Arrow
from hmr_common.data.layout import Layout, find_layout
from hmr_common.data.npz import load_npz
from hmr_common.errors import InputError
from hmr_common.settings import Reading

CHUNK_CELLS = 200_000


@dataclass(frozen=True)
class Chunk:
    columns: list[Arrow]
    lines: NDArray[Any]  # where each row stands in its source, counted from 1


@dataclass(frozen=True)
class Sheet:
    source: str
    header: list[str] | None
    width: int
    chunks: Iterator[Chunk]
    typed: bool = False  # the source states its columns' types
    semicolons: bool = False  # as written where the comma marks decimals, so that 1.200 may mean 1200


def _chunk_rows(width: int) -> int:
    return max(CHUNK_CELLS // max(width, 1), 200)


def _from_layout(layout: Layout, source: str) -> Sheet:
    def chunks() -> Iterator[Chunk]:
        while lines := list(itertools.islice(layout.lines, _chunk_rows(layout.width))):
            flat = pa.array([cell for _, cells in lines for cell in cells], pa.string())
            columns = [flat.take(np.arange(place, len(flat), layout.width)) for place in range(layout.width)]
            yield Chunk(columns, np.array([number for number, _ in lines]))

    return Sheet(source, layout.header, layout.width, chunks())


def _from_batches(batches: Iterator[Any], schema: Any, source: str) -> Sheet:
    def plain(name: str, cells: Arrow) -> Arrow:
        if pa.types.is_dictionary(cells.type):
            cells = cells.dictionary_decode()
        if pa.types.is_nested(cells.type) or pa.types.is_binary(cells.type):
            raise InputError(f"{source}, column {name!r}: cells of type {cells.type} are not supported")
        return cells.cast(pa.string()) if pa.types.is_large_string(cells.type) else cells

    def chunks() -> Iterator[Chunk]:
        done = 0
        for batch in batches:
            columns = [plain(name, cells) for name, cells in zip(schema.names, batch.columns, strict=True)]
            yield Chunk(columns, np.arange(done, done + batch.num_rows) + 1)
            done += batch.num_rows

    if len(schema) > limits.COLUMNS:
        raise InputError(f"{source} has {len(schema):,} columns, and the limit is {limits.COLUMNS:,}")
    unnamed = b"hmr.unnamed" in (schema.metadata or {})
    return Sheet(source, None if unnamed else list(schema.names), len(schema), chunks(), typed=True)


def _text(path: Path, reading: Reading, known: Collection[str], notes: list[str]) -> Sheet:
    encoding, separator = grid.dialect(path, reading)
    layout = find_layout(grid.text_lines(path, reading, encoding, separator), reading, known, str(path), notes, False)
    return replace(_from_layout(layout, str(path)), semicolons=separator == ";")


def _workbook(path: Path, reading: Reading, known: Collection[str], notes: list[str]) -> Sheet:
    lines = grid.workbook_lines(path, reading)
    return _from_layout(find_layout(lines, reading, known, str(path), notes, padded=True), str(path))


def _parquet(path: Path, reading: Reading, known: Collection[str], notes: list[str]) -> Sheet:
    import pyarrow.parquet as pq

    def batches() -> Iterator[Any]:
        try:
            yield from file.iter_batches(_chunk_rows(len(file.schema_arrow)), use_threads=False)
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{path} is damaged: {error}") from None

    try:
        file = pq.ParquetFile(path, pre_buffer=False, buffer_size=limits.MB)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is not a readable Parquet file: {error}") from None
    return _from_batches(batches(), file.schema_arrow, str(path))


def _npz(path: Path) -> Sheet:
    """`x` as unnamed columns, then `y` if the archive has it."""
    x, y = load_npz(path, labelled=False)
    table = to_arrow(x) if y is None else to_arrow(x).append_column("label", pa.array(y))
    return _from_batches(iter(table.to_batches(_chunk_rows(table.num_columns))), table.schema, str(path))


# By a file's first bytes, since names lie. Anything else is text.
_FORMATS: dict[bytes, Callable[[Path, Reading, Collection[str], list[str]], Sheet]] = {
    b"PK\x03\x04": _workbook,
    b"PAR1": _parquet,
}


def to_arrow(data: Any) -> Any:
    """A DataFrame or a two-dimensional array as an Arrow table. An array's columns are marked as unnamed."""
    import pandas as pd

    named = isinstance(data, pd.DataFrame) or (isinstance(data, list) and data and isinstance(data[0], dict))
    if not named and np.ndim(np.asarray(data, object) if isinstance(data, list) else data) != 2:
        raise InputError("give rows as a DataFrame, a two-dimensional array or the path of a file")
    frame = pd.DataFrame(data).infer_objects()
    columns = []
    for _, column in frame.items():
        try:
            columns.append(pa.array(column, from_pandas=True))
        except (pa.ArrowException, OverflowError):  # mixed types
            columns.append(pa.array([None if pd.isna(cell) else str(cell) for cell in column], pa.string()))
    named = named and not frame.columns.equals(pd.RangeIndex(frame.shape[1]))
    return pa.table(columns, names=list(map(str, frame.columns)), metadata=None if named else {"hmr.unnamed": "1"})


def open_sheet(data: Any, reading: Reading, known: Collection[str], notes: list[str]) -> Sheet:
    """`data` is a path, a DataFrame or an array. Remarks on what was skipped or assumed go to `notes`."""
    if not isinstance(data, Path):
        table = to_arrow(data)
        return _from_batches(iter(table.to_batches(_chunk_rows(table.num_columns))), table.schema, "the table")
    if data.exists() and not data.is_file():
        raise InputError(f"{data} is not a regular file; a table is read more than once, so it cannot be a pipe")
    try:
        with data.open("rb") as file:
            start = file.read(4)
    except OSError as error:
        raise InputError(f"cannot read {data}: {error.strerror}") from None
    if data.suffix.lower() == ".npz":
        return _npz(data)
    return _FORMATS.get(start, _text)(data, reading, known, notes)
