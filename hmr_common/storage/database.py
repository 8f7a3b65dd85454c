"""One process's SQLite file: versioned, private, and durable at each commit."""

import json
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hmr_common.errors import InputError
from hmr_common.formats import Format, upgrader
from hmr_common.storage.mounts import check_local

_VALUES = "CREATE TABLE IF NOT EXISTS kept (key TEXT PRIMARY KEY, value TEXT NOT NULL);"


class Database:
    """Safe to share between threads. Transactions nest, and the outermost one commits.

    A file of an earlier format is upgraded as it is opened, in one transaction, so a crash leaves it as it was.
    """

    def __init__(self, path: Path, tables: str, form: Format, create: bool = True) -> None:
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
                form.check(found, path)
            # On macOS only fullfsync makes a commit outlast a power cut. Elsewhere it does nothing.
            self._connection.executescript("PRAGMA fullfsync=ON; PRAGMA checkpoint_fullfsync=ON")
            # secure_delete zeroes freed pages, so that an erased example is gone from the file.
            self._connection.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA secure_delete=ON")
            if not found:
                self._connection.executescript(f"BEGIN; {_VALUES} {tables} PRAGMA user_version={form.latest}; COMMIT;")
            elif found < form.latest:
                self._upgrade(form)
        except sqlite3.OperationalError:
            raise
        except sqlite3.DatabaseError as error:
            raise InputError(f"{path} is damaged: {error}") from None

    def _upgrade(self, form: Format) -> None:
        with self.transaction():
            found = self.query("PRAGMA user_version")[0][0]  # again: another process may have been first
            if found < form.latest and form.upgrade:
                upgrader(form.upgrade)(self, found)
            self.query(f"PRAGMA user_version={form.latest}")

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
