"""Parquet files."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from typing import Any

import pyarrow as pa

from hmr_common import limits
from hmr_common.data.compression import seekable
from hmr_common.data.sheets import Sheet, chunk_rows, from_batches
from hmr_common.errors import InputError
from hmr_common.settings import Reading


def read_parquet(path: Path, reading: Reading, known: Collection[str], notes: list[str]) -> Sheet:
    import pyarrow.parquet as pq

    def batches() -> Iterator[Any]:
        try:
            for batch in file.iter_batches(chunk_rows(len(schema)), use_threads=False):
                yield batch.select(order)
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{path} is damaged: {error}") from None

    with seekable(path) as content:
        source = pa.BufferReader(content.read()) if isinstance(content, BytesIO) else path
    try:
        file = pq.ParquetFile(source, pre_buffer=False, buffer_size=limits.MB)
        schema = file.schema_arrow
        index = (schema.pandas_metadata or {}).get("index_columns", [])
    except (pa.ArrowException, OSError, ValueError) as error:
        raise InputError(f"{path} is not a readable Parquet file: {error}") from None
    in_index = [name in index for name in schema.names]
    order = sorted(range(len(schema)), key=in_index.__getitem__)
    ordered = pa.schema([schema.field(place) for place in order], schema.metadata)
    return replace(from_batches(batches(), ordered, str(path)), index_columns=sum(in_index))
