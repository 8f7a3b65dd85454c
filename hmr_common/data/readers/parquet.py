"""Parquet files, and folders of them that hold one table, as Spark and Arrow write it."""

from collections.abc import Iterator
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from hmr_common import limits
from hmr_common.data.readers.compression import seekable
from hmr_common.data.readers.opening import Opening, naming
from hmr_common.data.readers.sheets import Sheet, chunk_rows, from_batches, plain_type
from hmr_common.errors import InputError, listing

_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
# What file systems and storage servers put in a volume. Only an administrator may look into some of them.
_OF_THE_SYSTEM = {"lost+found", "system volume information", "$recycle.bin", "recycler", "#recycle", "#snapshot"}
_OF_THE_SYSTEM |= {"~snapshot", "@eadir", "@recycle", "@recently-snapshot"}


def _entries(folder: Path) -> list[Path]:
    """Names that start with _ or . are not data."""
    visible = (path for path in folder.iterdir() if not path.name.startswith(("_", ".")))
    return sorted(path for path in visible if path.name.lower() not in _OF_THE_SYSTEM)


def _parts(folder: Path) -> list[Path]:
    """They lie in the folder itself, or in folders named `column=value`."""
    entries = _entries(folder)
    deeper = [part for path in entries if "=" in path.name and path.is_dir() for part in _parts(path)]
    return [*(path for path in entries if path.suffix.lower() in (".parquet", ".parq", ".pq")), *deeper]


def is_parquet_folder(path: Path) -> bool:
    """A folder of images may have a list of their labels in Parquet, so any other folder with files rules this out."""
    if not path.is_dir():
        return False
    with naming(path):
        others = (each for each in _entries(path) if each.is_dir() and "=" not in each.name)
        parts = [part for part in _parts(path) if part.stem not in ("metadata", "labels")]
        return bool(parts) and not any(map(_entries, others))


def _opened(path: Path) -> Any:
    import pyarrow.parquet as pq

    with seekable(path) as content:
        source = pa.BufferReader(content.read()) if isinstance(content, BytesIO) else path
    try:
        return pq.ParquetFile(source, pre_buffer=False, buffer_size=limits.MB)
    except (pa.ArrowException, OSError, ValueError) as error:
        raise InputError(f"{path} is not a readable Parquet file: {error}") from None


def _in_folder_names(part: Path, table: Path) -> dict[str, str | None]:
    """The columns that the folders above a part stand for."""
    pairs = (name.partition("=") for name in part.relative_to(table).parts[:-1])
    return {unquote(column): None if value == _NO_VALUE else unquote(value) for column, _, value in pairs}


def _schema_of(parts: list[Path], table: Path) -> Any:
    """One that fits every part. A DataFrame's index comes last."""
    schemas = []
    for part in parts:
        own = _opened(part).schema_arrow
        added = [(name, pa.string()) for name in _in_folder_names(part, table) if name not in own.names]
        schemas.append(pa.schema([*((field.name, plain_type(field.type)) for field in own), *added], own.metadata))
        if odd := set(schemas[0].names) ^ set(schemas[-1].names):
            raise InputError(f"{parts[0]} and {part} are not parts of one table: only one has {listing(sorted(odd))}")
    if len(parts) == 1:
        return schemas[0]
    unified = pa.unify_schemas(schemas, promote_options="permissive")
    return pa.schema([field.with_type(_with_every_year(field.type)) for field in unified], unified.metadata)


def _with_every_year(kind: Any) -> Any:
    """Nanoseconds reach only to 2262, and another part may mark "no end" with the year 9999."""
    return pa.timestamp("us", kind.tz) if pa.types.is_timestamp(kind) and kind.unit == "ns" else kind


def read_parquet(opening: Opening) -> Sheet:
    path = opening.path
    if (path / "_delta_log").exists():
        raise InputError(f"{path} is a Delta table, whose parts include deleted rows; write it out as plain Parquet")
    parts = _parts(path) if path.is_dir() else [path]
    schema = _schema_of(parts, path)
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    in_index = [name in index for name in schema.names]
    order = sorted(range(len(schema)), key=in_index.__getitem__)

    def batches() -> Iterator[Any]:
        for part in parts:
            with naming(part):
                for batch in _opened(part).iter_batches(chunk_rows(len(schema)), use_threads=False):
                    for name, value in _in_folder_names(part, path).items():
                        if name not in batch.schema.names:
                            batch = batch.append_column(name, pa.array([value] * len(batch), pa.string()))
                    if len(parts) > 1:
                        batch = batch.select(schema.names).cast(schema, safe=False)
                    yield batch.select(order)

    ordered = pa.schema([schema.field(place) for place in order], schema.metadata)
    return replace(from_batches(batches(), ordered, str(path)), index_columns=sum(in_index))
