"""A party's SQLite file: its tables, and typed access to the values that it keeps by name."""

from pathlib import Path
from typing import Any, Generic, TypeVar

from pydantic import TypeAdapter

from hmr_common.formats import Format
from hmr_common.storage.database import Database

STATE_FILE = "state.db"
# Examples' contents have a column of their own, apart from the log, so that they can be erased.
_TABLES = """
CREATE TABLE log (number INTEGER PRIMARY KEY, entry TEXT NOT NULL, hash TEXT NOT NULL);
CREATE TABLE examples (
    exchange TEXT PRIMARY KEY, run TEXT NOT NULL, sender TEXT NOT NULL, commitment TEXT NOT NULL,
    learned INTEGER NOT NULL DEFAULT 0, content BLOB);
CREATE TABLE reviews (
    id INTEGER PRIMARY KEY, row TEXT NOT NULL, source TEXT NOT NULL, label TEXT NOT NULL, receivers TEXT NOT NULL,
    decision TEXT NOT NULL DEFAULT 'waiting', time TEXT NOT NULL, UNIQUE (row, source, receivers));
"""
_FORMAT = Format(5, "party_state:database")

T = TypeVar("T")


def open_state(folder: Path, create: bool = True) -> Database:
    return Database(folder / STATE_FILE, _TABLES, _FORMAT, create=create)


class Store:
    """A group of `Kept` values. Their keys in the database start with `prefix`."""

    def __init__(self, database: Database, prefix: str = "") -> None:
        self.database, self.prefix = database, prefix


class Kept(Generic[T]):
    """An attribute of a `Store` that lives in the database, as JSON under a key that never changes.

    Assigning to it writes at once, or with the transaction that is open.
    """

    def __init__(self, key: str, kind: Any, default: T) -> None:
        self._key, self._default = key, default
        self._adapter: TypeAdapter[T] = TypeAdapter(kind)

    def __get__(self, store: Store, owner: object = None) -> T:
        found = store.database.get(store.prefix + self._key)
        return self._default if found is None else self._adapter.validate_python(found)

    def __set__(self, store: Store, value: T) -> None:
        store.database.put(store.prefix + self._key, self._adapter.dump_python(value, mode="json"))
