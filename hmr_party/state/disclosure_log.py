"""The party's hash-chained log of what left and what arrived. It names rows, and holds no cell."""

import json
from collections.abc import Iterable
from typing import TypeVar

from hmr_common import logs
from hmr_common.protocol.messages import LogHead, Spending, Tally
from hmr_common.records import digest
from hmr_common.storage.database import Database
from hmr_party.state.entries import (
    Entry,
    Received,
    Recovered,
    Repaired,
    Row,
    Told,
    VersionPublished,
    kinds_left,
    privacy_spent,
    read_entry,
    rows_left,
)
from hmr_party.state.stores import PartyStore, RunStore

E = TypeVar("E", bound=Entry)
_FREE = VersionPublished.KIND, Received.KIND, Repaired.KIND  # the common entries that spend nothing


class DisclosureLog:
    """Entries are only ever added. Each one's hash covers the one before, so an edit breaks the chain."""

    def __init__(self, database: Database) -> None:
        self.database, self._store = database, PartyStore(database)
        self._spending = Spending()
        self._read: dict[str, Entry | None] = {}  # by their text, which is slow to parse

    def head(self) -> LogHead:
        return self._store.log_head

    def add(self, entry: Entry, run: str = "") -> None:
        with self.database.transaction():
            head = self.head()
            number = entry.number or head.entries + 1
            stamp = {"number": number, "time": logs.now(), "run": run, "kind": entry.KIND}
            text = json.dumps(stamp | entry.as_stored(), ensure_ascii=False)
            link = digest((head.hash + text).encode())
            self.database.query("INSERT INTO log VALUES (?, ?, ?)", number, text, link)
            self._store.log_head = LogHead(entries=number, hash=link)

    def add_gap(self, lost: LogHead, rows: int, epsilon: float, private: bool = False) -> None:
        """Stand in for the entries up to `lost`. Their numbers are not used again. `private` is of the run."""
        with self.database.transaction():
            after = self.head().entries
            number = max(after, lost.entries) + 1
            self.add(
                Recovered(number=number, after=after, lost=lost, lost_rows=rows, lost_epsilon=epsilon, private=private)
            )

    def share(self, run: str, kinds: Iterable[str], client: str = "") -> None:
        """Call this before those kinds of thing leave. Each is logged once in a run, or once for each client."""
        store = RunStore(self.database, run)
        with self.database.lock:
            logged = store.shared
            if new := tuple(sorted(kind for kind in kinds if (kind, client) not in logged)):
                with self.database.transaction():
                    self.add(Told(left=new, receivers=(client,)) if client else Told(left=new), run)
                    store.shared = (*logged, *((kind, client) for kind in new))

    def _entry(self, text: str) -> Entry | None:
        if text not in self._read:
            self._read[text] = read_entry(text)
        return self._read[text]

    def entries(self, run: str | None = None) -> list[Entry]:
        """Oldest first. One that cannot be read is left out, and is among the `faults`."""
        found = (self._entry(row[0]) for row in self.database.query("SELECT entry FROM log ORDER BY number"))
        return [entry for entry in found if entry and run in (None, entry.run)]

    def of_kind(self, kind: type[E], run: str | None = None) -> list[E]:
        return [entry for entry in self.entries(run) if isinstance(entry, kind)]

    def accounts_for(self, head: LogHead) -> bool:
        """Whether the log once ended there, or has counted that end as lost."""
        statement = "SELECT 1 FROM log WHERE number = ? AND hash = ?"
        if not head.entries or self.database.query(statement, head.entries, head.hash):
            return True
        return any(entry.lost == head for entry in self.of_kind(Recovered))

    def rows_disclosed(self, run: str | None = None) -> set[Row]:
        return rows_left(self.entries(run))

    def rows_lost(self) -> int:
        """Rows that left, and that a restored log cannot name."""
        return sum(entry.lost_rows for entry in self.of_kind(Recovered))

    def epsilon_spent(self) -> float:
        return privacy_spent(self.entries())[0]

    def spending(self) -> Spending:
        """Over all runs. It is asked for at every step, so it is added up again only after an entry that costs."""
        statement = "SELECT 1 FROM log WHERE number > ? AND json_extract(entry, '$.kind') NOT IN (?, ?, ?)"
        with self.database.lock:
            if self.database.query(statement, self._spending.head.entries, *_FREE):
                rows = len(self.rows_disclosed()) + self.rows_lost()
                self._spending = Spending(rows=rows, epsilon=self.epsilon_spent())
            self._spending = self._spending.but(head=self.head())
            return self._spending

    def with_totals(self, tally: Tally, run: str) -> Tally:
        """The tally, with what the log says has left: the kinds in that run, and the rows in all runs."""
        left = tuple(sorted(kinds_left(self.entries(run))))
        return tally.but(left=left, rows_sent_all_runs=self.spending().rows)

    def links(self) -> dict[int, str]:
        return {row["number"]: row["hash"] for row in self.database.query("SELECT number, hash FROM log")}

    def faults(self) -> list[str]:
        """Where the chain is broken."""
        found, previous, count = [], "", 0
        with self.database.transaction():
            gaps = {(entry.after, entry.number) for entry in self.of_kind(Recovered)}
            for number, text, link in self.database.query("SELECT * FROM log ORDER BY number"):
                if number != count + 1 and (count, number) not in gaps:
                    found.append(f"entry {count + 1} is missing")
                elif digest((previous + text).encode()) != link:
                    found.append(f"entry {number} has been edited or inserted")
                elif self._entry(text) is None:
                    found.append(f"entry {number} cannot be read")
                previous, count = link, number
            head = self.head()
        if (head.entries, head.hash) != (count, previous):
            found.append(f"the log ends at entry {count}, but its head is that of entry {head.entries}")
        return found
