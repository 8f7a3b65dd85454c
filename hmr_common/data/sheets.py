"""Any table, as named columns that arrive a chunk at a time."""

import importlib
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hmr_common import limits
from hmr_common.data.cells import Arrow
from hmr_common.data.grid import TextFile
from hmr_common.data.layout import SAMPLE_ROWS, Layout, is_total
from hmr_common.errors import InputError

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
    index_columns: int = 0  # how many of the last columns hold a DataFrame's index

    def all_chunks(self) -> list[Chunk]:
        """The whole table. A typed file can pack its cells so tightly that its own size tells nothing."""
        chunks, size = [], 0
        for chunk in self.chunks:
            chunks.append(chunk)
            size += sum(cells.nbytes for cells in chunk.columns)
            if self.typed and size > limits.TABLE_BYTES:
                raise InputError(f"{self.source} unpacks to over {limits.TABLE_BYTES // limits.MB} MB, the limit")
        return chunks


def optional_reader(module: str, path: Path, what: str) -> Any:
    """A package from the extra `formats`."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(
            f"{path} is {what}, which needs {module}: pip install 'hmr-multiparty[formats]', or save it as CSV"
        ) from None


def chunk_rows(width: int) -> int:
    return max(CHUNK_CELLS // max(width, 1), SAMPLE_ROWS)


def from_layout(layout: Layout, source: str, text: TextFile | None = None) -> Sheet:
    """With the `text` that the layout's lines come from, plain chunks after the first are read from it directly."""
    size = chunk_rows(layout.width)

    def chunks() -> Iterator[Chunk]:
        while lines := list(itertools.islice(layout.lines, size)):
            flat = pa.array([cell for _, cells in lines for cell in cells], pa.string())
            columns = [flat.take(np.arange(place, len(flat), layout.width)) for place in range(layout.width)]
            yield Chunk(columns, np.array([number for number, _ in lines]))
            # A chunk is no shorter than the layout's sample, so the layout is now ahead only after a total.
            if text is None or is_total(lines[-1][1][0]):
                continue
            while block := text.block(size, layout.width, layout.keeps_all):
                first, table = block
                yield Chunk([cells.combine_chunks() for cells in table.columns], first + np.arange(len(table)))

    return Sheet(source, layout.header, layout.width, chunks())


def from_batches(batches: Iterator[Any], schema: Any, source: str) -> Sheet:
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


def from_arrow(table: Any, source: str) -> Sheet:
    return from_batches(iter(table.to_batches(chunk_rows(table.num_columns))), table.schema, source)


def _from_dicts(data: Any) -> Any:
    """A DataFrame from a dict of one row's values, a dict of columns, or a list of rows that are dicts."""
    import pandas as pd

    if isinstance(data, Mapping) and not any(map(pd.api.types.is_list_like, data.values())):
        data = [data]
    try:
        return pd.DataFrame(dict(data) if isinstance(data, Mapping) else [dict(row) for row in data])
    except (ValueError, TypeError) as error:
        raise InputError(f"give one dict for each row, or one dict of columns that are equally long: {error}") from None


def to_arrow(data: Any) -> Any:
    """A DataFrame, dicts or a two-dimensional array as an Arrow table. An array's columns are marked as unnamed."""
    import pandas as pd

    if isinstance(data, Mapping) or (isinstance(data, list | tuple) and data and isinstance(data[0], Mapping)):
        data = _from_dicts(data)
    named = isinstance(data, pd.DataFrame)
    if not named and np.ndim(np.asarray(data, object) if isinstance(data, list) else data) != 2:
        raise InputError("give rows as a DataFrame, dicts, a two-dimensional array or the path of a file")
    frame = pd.DataFrame(data).infer_objects()
    columns = []
    for _, column in frame.items():
        try:
            columns.append(pa.array(column, from_pandas=True))
        except (pa.ArrowException, OverflowError):  # mixed types
            columns.append(pa.array([None if pd.isna(cell) else str(cell) for cell in column], pa.string()))
    named = named and not frame.columns.equals(pd.RangeIndex(frame.shape[1]))
    return pa.table(columns, names=list(map(str, frame.columns)), metadata=None if named else {"hmr.unnamed": "1"})
