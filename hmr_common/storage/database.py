"""One process's SQLite file: versioned, private, and durable at each commit."""

import json
import sqlite3
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hmr_common.errors import InputError
from hmr_common.formats import check_format
from hmr_common.storage.mounts import check_local

_VALUES = "CREATE TABLE IF NOT EXISTS kept (key TEXT PRIMARY KEY, value TEXT NOT NULL);"


class Database:
    """Safe to share between threads. Transactions nest, and the outermost one commits.

    `tables` makes format 1, and each of `migrations` the next format. A new file goes through them all, so it is
    the same as an old one that was migrated. They commit together: a crash leaves the file as it was.
    """

    def __init__(self, path: Path, tables: str, migrations: Sequence["Migration"], create: bool = True) -> None:
        if not create and not path.is_file():
            raise InputError(f"{path} is missing")
        check_local(path.parent)
        if not path.exists():
            path.touch(0o600)
        self.lock = threading.RLock()
        self._connection = sqlite3.connect(path, timeout=30, isolation_level=None, check_same_thread=False)
        self._connection.row_factory = sqlite3.Row
        try:
            found = self.query("PRAGMA user_version")[0][0]
            if found or not create:
                check_format(found, len(migrations) + 1, path)
            # On macOS only fullfsync makes a commit outlast a power cut. Elsewhere it does nothing.
            self._connection.executescript("PRAGMA fullfsync=ON; PRAGMA checkpoint_fullfsync=ON")
            # secure_delete zeroes freed pages, so that an erased example is gone from the file.
            self._connection.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA secure_delete=ON")
            if not found:
                self._connection.executescript(f"BEGIN; {_VALUES} {tables} PRAGMA user_version=1; COMMIT;")
            if found <= len(migrations):
                self._migrate(migrations)
        except sqlite3.OperationalError:
            raise
        except sqlite3.DatabaseError as error:
            raise InputError(f"{path} is damaged: {error}") from None

    def _migrate(self, migrations: Sequence["Migration"]) -> None:
        with self.transaction():
            found = self.query("PRAGMA user_version")[0][0]  # again: another process may have been first
            for migration in migrations[found - 1 :]:
                migration(self)
            self.query(f"PRAGMA user_version={len(migrations) + 1}")

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self.lock:
            if self._connection.in_transaction:
                yield
                return
            self._connection.execute("BEGIN IMMEDIATE")
            try:
                yield
                self._connection.commit()
            finally:
                self._connection.rollback()

    def query(self, statement: str, *values: Any) -> list[sqlite3.Row]:
        with self.lock:
            return self._connection.execute(statement, values).fetchall()

    def get(self, key: str, default: Any = None) -> Any:
        found = self.query("SELECT value FROM kept WHERE key = ?", key)
        return json.loads(found[0][0]) if found else default

    def put(self, key: str, value: Any) -> None:
        self.query("INSERT OR REPLACE INTO kept VALUES (?, ?)", key, json.dumps(value))

    def scrub(self) -> None:
        """Rewrite the file and empty its journal, so that neither holds deleted content."""
        self.query("VACUUM")
        if self.query("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]:
            raise InputError("another process is reading the database, so its journal could not be emptied")

    def close(self) -> None:
        with self.lock:
            self._connection.close()


Migration = Callable[[Database], None]


def only_adds_values(database: Database) -> None:
    """The migration to a format with the same tables, whose JSON an earlier release would not understand."""
