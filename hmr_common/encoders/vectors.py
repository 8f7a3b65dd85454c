"""The vectors that were already computed, kept in the party's own file so that no row is embedded twice."""

import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from hmr_common.formats import Format
from hmr_common.rows import Array
from hmr_common.schema import EncoderSpec
from hmr_common.storage.database import Database

_TABLES = "CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB NOT NULL, cut INTEGER NOT NULL);"


def key_of(spec: EncoderSpec, *content: bytes) -> bytes:
    """The name is left out, since a hub name and a local copy give the same vectors."""
    digest = hashlib.sha256(f"{spec.digest} {spec.takes} {spec.side}\n".encode())
    for part in content:
        digest.update(part)
    return digest.digest()


class VectorCache:
    """Each batch is committed as it comes. With no path, nothing is kept."""

    def __init__(self, path: Path | None) -> None:
        self._database = Database(path, _TABLES, Format()) if path else None

    def get(self, key: bytes) -> tuple[Array, bool] | None:
        """The vector, and whether its text was cut."""
        found = self._database and self._database.query("SELECT vector, cut FROM vectors WHERE key = ?", key)
        return (np.frombuffer(found[0]["vector"], "<f4"), bool(found[0]["cut"])) if found else None

    def put(self, keys: Sequence[bytes], vectors: Array, cuts: Sequence[bool]) -> None:
        if not self._database:
            return
        with self._database.transaction():
            for key, vector, cut in zip(keys, vectors.astype("<f4"), cuts, strict=True):
                self._database.query("INSERT OR IGNORE INTO vectors VALUES (?, ?, ?)", key, vector.tobytes(), cut)

    def keep_only(self, vectors: Iterable[Array]) -> None:
        """Erase every other vector, from the file and from its journal."""
        if not (database := self._database):
            return
        wanted = {hashlib.sha256(vector.astype("<f4").tobytes()).digest() for vector in vectors}
        with database.transaction():
            stored = database.query("SELECT key, vector FROM vectors")
            for key in (key for key, vector in stored if hashlib.sha256(vector).digest() not in wanted):
                database.query("DELETE FROM vectors WHERE key = ?", key)
                database.put("must scrub", True)  # so that a crash before the scrub does not leave it undone
        if database.get("must scrub"):
            database.scrub()
            database.put("must scrub", False)

    def close(self) -> None:
        if self._database:
            self._database.close()
