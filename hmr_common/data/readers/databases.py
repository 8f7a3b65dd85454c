"""The result of an SQL query, through SQLAlchemy."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import pyarrow as pa
import pyarrow.compute as pc

from hmr_common.data.cells.rules import Arrow
from hmr_common.data.readers import sqlite_files
from hmr_common.data.readers.frames import as_type, column_of, common_type
from hmr_common.data.readers.sheets import Sheet, chunk_rows, from_batches
from hmr_common.errors import HmrError, InputError
from hmr_common.extras import require
from hmr_common.locations import DatabaseUrl


class Snapshot:
    """One result, in a temporary file that has no name, and so goes when the process does.

    In memory it would double what a party holds. A transaction that stayed open would hinder the database's upkeep.
    """

    def __init__(self, names: Sequence[str]) -> None:
        self._names, self._file = names, tempfile.TemporaryFile()  # noqa: SIM115
        self._chunks: list[tuple[int, int]] = []  # where each starts, and its size
        self._extremes: list[list[Arrow]] = [[] for _ in names]  # by column and chunk: all that `common_type` needs

    def add(self, rows: Sequence[Sequence[Any]]) -> None:
        batch = pa.record_batch(list(map(column_of, zip(*rows, strict=True))), self._names)
        for seen, cells in zip(self._extremes, batch.columns, strict=True):
            seen.append(pa.array([pc.min(cells), pc.max(cells)] if cells.type == pa.int64() else [], cells.type))
        start = self._file.tell()
        with pa.ipc.new_stream(self._file, batch.schema) as stream:
            stream.write_batch(batch)
        self._chunks.append((start, self._file.tell() - start))

    def sheet(self, source: str) -> Sheet:
        """SQLite lets a column's type change from row to row, so it is settled once all the rows are known."""
        types = list(map(common_type, self._extremes))
        schema = pa.schema(list(zip(self._names, types, strict=True)))

        def batches() -> Iterator[Any]:
            for start, size in self._chunks:
                self._file.seek(start)
                batch = pa.ipc.open_stream(self._file.read(size)).read_next_batch()
                yield pa.record_batch(list(map(as_type, batch.columns, types)), schema)

        return replace(from_batches(batches(), schema, source), row_word="row")

    def __del__(self) -> None:
        self._file.close()


def _prepare_psycopg(connection: Any) -> None:
    """No cell stops the reading. JSON comes as text. A time that Python cannot hold, such as infinity, is missing."""
    from psycopg import DataError, adapt, adapters, pq

    connection.execute("SET DateStyle = ISO; SET IntervalStyle = postgres")  # the only styles that psycopg reads
    connection.commit()
    encoding = connection.info.encoding.replace("ascii", "utf-8")  # such a database holds whatever it was sent

    class Text(adapt.Loader):
        def load(self, data: Any) -> str:
            return bytes(data).decode(encoding, "backslashreplace")

    class OrMissing(adapt.Loader):
        def __init__(self, oid: int, context: Any = None) -> None:
            usual = adapters.get_loader(oid, pq.Format.TEXT)
            assert usual
            self._usual = usual(oid, context)

        def load(self, data: Any) -> Any:
            try:
                return self._usual.load(data)
            except (DataError, OverflowError, ValueError):
                return None

    for kind in ("date", "timestamp", "timestamptz", "time", "timetz", "interval"):
        connection.adapters.register_loader(kind, OrMissing)
    # In UTF-8 the server has checked its texts, and the driver's own loader is quicker. 0 stands for unknown types.
    texts = () if connection.info.encoding == "utf-8" else ("text", "varchar", "bpchar", "name", 0)
    for textual in ("json", "jsonb", *texts):
        connection.adapters.register_loader(textual, Text)


def _sqlite_path(address: Any, url: DatabaseUrl) -> Path:
    """SQLite would make a missing file."""
    name = address.database or ""
    is_uri = "uri" in address.query and name.startswith("file:")
    if not (path := Path(unquote(urlsplit(name).path) if is_uri else name)).is_file():
        remedy = "A whole path takes four slashes, as in sqlite:////a.db"
        raise InputError(f"cannot read {url}: there is no such file. {remedy}")
    return path.resolve()


def _snapshot_at(address: Any, url: DatabaseUrl, query: str) -> Snapshot:
    """One statement, for which PostgreSQL and SQLite give the rows as they were at one moment. It commits nothing."""
    import sqlalchemy

    with sqlalchemy.create_engine(address, poolclass=sqlalchemy.NullPool).connect() as connection:
        if address.get_driver_name() == "pysqlite":
            sqlite_files.prepare(connection.connection.driver_connection, query)
        elif address.get_driver_name() == "psycopg":
            _prepare_psycopg(connection.connection.driver_connection)
        # Without `no_parameters`, a driver would take a percent sign in the query for a placeholder.
        reading = connection.execution_options(stream_results=True, no_parameters=True, postgresql_readonly=True)
        result = reading.exec_driver_sql(query)
        if not result.returns_rows:
            raise InputError(f"{url}: the query gives no table; it must be a SELECT")
        snapshot = Snapshot(list(result.keys()))
        for rows in result.partitions(chunk_rows(len(result.keys()))):
            snapshot.add(rows)
        return snapshot


def _take_snapshot(url: DatabaseUrl, query: str) -> Snapshot:
    import sqlalchemy

    address = sqlalchemy.make_url(url.in_full())
    if address.get_backend_name() != "sqlite":
        return _snapshot_at(address, url, query)

    def read(path: Path, options: dict[str, str]) -> Snapshot:
        read_only = address.set(database=path.as_uri()).update_query_dict({"uri": "true", "mode": "ro"} | options)
        return _snapshot_at(read_only, url, query)

    return sqlite_files.read_untouched(_sqlite_path(address, url), read)


def _explained(error: Exception, url: DatabaseUrl) -> str:
    from sqlalchemy import exc

    if isinstance(error, exc.NoSuchModuleError):
        return "SQLAlchemy knows no such kind of database. Its URLs start as postgresql:// or sqlite:/// do"
    if isinstance(error, ImportError):
        return f"its driver, {error.name}, is not installed"
    if isinstance(error, PermissionError):
        return f"{error.strerror}: {error.filename}"
    if isinstance(error, OSError):
        return f"{error.strerror}. Its rows are kept in {tempfile.gettempdir()}, which TMPDIR can change"
    lines = str(getattr(error, "orig", None) or error).strip().splitlines() or [type(error).__name__]
    return url.without_secrets(lines[0])


def read_query(url: DatabaseUrl, query: str | None) -> Sheet:
    if not (query and query.strip()):
        raise InputError(f"{url} is a database, so it needs a `query`, such as --query 'SELECT * FROM patients'")
    if query not in url.snapshots:
        require("sql", "a database", "sqlalchemy")
        try:
            url.snapshots[query] = _take_snapshot(url, query)
        except (HmrError, MemoryError):
            raise
        except Exception as error:  # drivers share no base. The cause is dropped, since it may hold the password
            raise InputError(f"cannot read {url}: {_explained(error, url)}") from None
    snapshot: Snapshot = url.snapshots[query]
    return snapshot.sheet(str(url))
