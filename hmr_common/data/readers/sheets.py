"""Any table, as named columns that arrive a chunk at a time."""

import itertools
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hmr_common import limits
from hmr_common.data.cells.durations import of_intervals
from hmr_common.data.cells.rules import Arrow
from hmr_common.data.readers.grid import TextFile
from hmr_common.data.readers.layout import SAMPLE_ROWS, Layout, is_total
from hmr_common.errors import InputError
from hmr_common.names import encodable

CHUNK_CELLS = 200_000
UNNAMED = b"hmr.unnamed"  # in an Arrow table's metadata: its columns' names are made up


@dataclass(frozen=True)
class Wanted:
    """How to give a column that Stata, SAS or SPSS stores as codes. What this leaves open, the reader chooses."""

    number: bool = False  # even a date comes as the number that is stored
    value_labels: bool | None = None
    words: Collection[str] = ()  # the value labels are read if any of them is among these
    durations: bool = False  # a time or a duration comes with its unit, whatever `number` says

    @staticmethod
    def as_type(kind: str | None) -> "Wanted":
        return Wanted(kind == "number", None if kind is None else kind != "number")


@dataclass(frozen=True)
class Chunk:
    columns: list[Arrow]
    lines: NDArray[Any]  # where each row stands in its source, counted from 1
    value_labels: Mapping[int, bool] = field(
        default_factory=dict
    )  # for each column that has any, whether these are they


@dataclass(frozen=True)
class Sheet:
    source: str
    header: list[str] | None
    width: int
    chunks: Iterator[Chunk]
    typed: bool = False  # the source states its columns' types
    semicolons: bool = False  # as written where the comma marks decimals, so that 1.200 may mean 1200
    index_columns: int = 0  # how many of the last columns hold a DataFrame's index
    row_word: str = "line"  # what a message calls each of its `lines`
    strict: bool = False  # a program wrote it, so one cell that does not fit is a fault, and no slip to be noted
    decode: Callable[[Mapping[int, Wanted]], Iterator[Chunk]] | None = None

    def giving(self, wanted: Mapping[int, Wanted]) -> "Sheet":
        """With the columns in those places as they are wanted, where the format leaves a choice."""
        return replace(self, chunks=self.decode(wanted)) if self.decode else self

    def all_chunks(self) -> list[Chunk]:
        """The whole table. A typed file can pack its cells so tightly that its own size tells nothing."""
        chunks, size = [], 0
        for chunk in self.chunks:
            chunks.append(chunk)
            size += sum(cells.nbytes for cells in chunk.columns)
            if self.typed and size > limits.TABLE_BYTES:
                raise InputError(f"{self.source} unpacks to over {limits.TABLE_BYTES // limits.MB} MB, the limit")
        return chunks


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


def is_plain(kind: Any) -> bool:
    """Whether cells of that Arrow type can be read."""
    return not (pa.types.is_nested(kind) or pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


def plain_type(kind: Any) -> Any:
    """Arrow has several types for text, and not all its functions take each."""
    if pa.types.is_dictionary(kind):
        return pa.dictionary(pa.int32(), plain_type(kind.value_type), kind.ordered)
    if pa.types.is_float16(kind):
        return pa.float32()
    return pa.string() if pa.types.is_large_string(kind) or pa.types.is_string_view(kind) else kind


def _valid_text(cells: Arrow) -> Arrow:
    """Arrow does not check the text in a file that it reads."""
    try:
        cells.validate(full=True)
    except pa.ArrowInvalid:
        texts = cells.cast(pa.binary()).to_pylist()
        return pa.array([None if text is None else encodable(text) for text in texts], pa.string())
    return cells


def from_batches(batches: Iterator[Any], schema: Any, source: str) -> Sheet:
    def plain(cells: Arrow) -> Arrow:
        if pa.types.is_dictionary(cells.type):
            cells = cells.dictionary_decode()
        if pa.types.is_interval(cells.type):
            return of_intervals(cells)
        if pa.types.is_fixed_size_binary(cells.type):
            cells = cells.cast(pa.binary()).view(pa.string())
        cells = cells.cast(plain_type(cells.type))
        return _valid_text(cells) if pa.types.is_string(cells.type) else cells

    def chunks() -> Iterator[Chunk]:
        done = 0
        for batch in batches:
            yield Chunk(list(map(plain, batch.columns)), np.arange(done, done + batch.num_rows) + 1)
            done += batch.num_rows

    if len(schema) > limits.COLUMNS:
        raise InputError(f"{source} has {len(schema):,} columns, and the limit is {limits.COLUMNS:,}")
    if odd := next((column for column in schema if not is_plain(column.type)), None):
        raise InputError(f"{source}, column {odd.name!r}: cells of type {odd.type} are not supported")
    unnamed = UNNAMED in (schema.metadata or {})
    return Sheet(source, None if unnamed else list(schema.names), len(schema), chunks(), typed=True)


def from_arrow(table: Any, source: str) -> Sheet:
    return from_batches(iter(table.to_batches(chunk_rows(table.num_columns))), table.schema, source)
