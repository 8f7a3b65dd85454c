"""A party's SQLite file. Examples' contents have a column of their own, apart from the log, to be erased."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hmr_common.database import Database
from hmr_common.net.wire import from_wire, to_wire
from hmr_common.protocol import Example
from hmr_common.stubs import hmr_pb2 as pb

STATE_FILE = "state.db"
CHECKPOINTS_FOLDER = "checkpoints"
_TABLES = """
CREATE TABLE log (number INTEGER PRIMARY KEY, entry TEXT NOT NULL, hash TEXT NOT NULL);
CREATE TABLE examples (
    exchange TEXT PRIMARY KEY, run TEXT NOT NULL, sender TEXT NOT NULL, commitment TEXT NOT NULL,
    learned INTEGER NOT NULL DEFAULT 0, content BLOB);
CREATE TABLE reviews (
    id INTEGER PRIMARY KEY, row TEXT NOT NULL, source TEXT NOT NULL, label TEXT NOT NULL, receivers TEXT NOT NULL,
    decision TEXT NOT NULL DEFAULT 'waiting', time TEXT NOT NULL, UNIQUE (row, source, receivers));
"""


def open_state(folder: Path, create: bool = True) -> Database:
    return Database(folder / STATE_FILE, _TABLES, version=1, create=create)


@dataclass(frozen=True)
class Held:
    example: Example
    sender: str
    learned: bool


class RunStore:
    """The part of the state that belongs to one run."""

    def __init__(self, database: Database, run: str) -> None:
        self.database, self.run = database, run

    def get(self, key: str, default: Any = None) -> Any:
        return self.database.get(f"{self.run}/{key}", default)

    def put(self, key: str, value: Any) -> None:
        self.database.put(f"{self.run}/{key}", value)

    def commitment_of(self, exchange: str) -> str | None:
        found = self.database.query(
            "SELECT commitment FROM examples WHERE exchange = ? AND run = ?", exchange, self.run
        )
        return str(found[0][0]) if found else None

    def add_example(self, sender: str, example: Example) -> None:
        content = to_wire(example, pb.Example).SerializeToString()
        values = example.exchange, self.run, sender, example.commitment(), content
        self.database.query("INSERT INTO examples VALUES (?, ?, ?, ?, 0, ?)", *values)

    def examples(self) -> list[Held]:
        """Those that have not been erased, oldest first."""
        statement = "SELECT content, sender, learned FROM examples WHERE run = ? AND content NOT NULL ORDER BY rowid"
        return [
            Held(from_wire(pb.Example.FromString(content), Example), sender, bool(learned))
            for content, sender, learned in self.database.query(statement, self.run)
        ]

    def mark_learned(self, exchanges: list[str]) -> None:
        for exchange in exchanges:
            self.database.query("UPDATE examples SET learned = learned + 1 WHERE exchange = ?", exchange)
