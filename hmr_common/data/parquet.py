"""Parquet files."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from hmr_common import limits
from hmr_common.data.sheets import Sheet, chunk_rows, from_batches
from hmr_common.errors import InputError
from hmr_common.settings import Reading


def read_parquet(path: Path, reading: Reading, known: Collection[str], notes: list[str]) -> Sheet:
    import pyarrow.parquet as pq

    def batches() -> Iterator[Any]:
        try:
            yield from file.iter_batches(chunk_rows(len(file.schema_arrow)), use_threads=False)
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{path} is damaged: {error}") from None

    try:
        file = pq.ParquetFile(path, pre_buffer=False, buffer_size=limits.MB)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is not a readable Parquet file: {error}") from None
    return from_batches(batches(), file.schema_arrow, str(path))
