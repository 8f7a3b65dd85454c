"""The party's hash-chained log of what left and what arrived. It names rows, and holds no cell."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from hmr_common import logs
from hmr_common.protocol.messages import LogHead, Spending, Tally
from hmr_common.records import digest
from hmr_common.storage.database import Database
from hmr_party.state.stores import PartyStore, RunStore

Entry = dict[str, Any]

# Keys of `hmr_common.protocol.disclosures` that an entry implies. The first release's logs have no other record of them.
_IMPLIED = {
    "sent": ("rows", "grants"),
    "received": ("grants",),
    "rows in model": ("rows_in_model",),
    "summary": ("summary",),
    "published": ("model",),
    "release": ("release",),
}


def kinds_left(entries: Iterable[Entry]) -> set[str]:
    """The keys of `hmr_common.protocol.disclosures` that those entries show to have left."""
    found: set[str] = set()
    for entry in entries:
        found.update(_IMPLIED.get(entry.get("kind", ""), ()), entry.get("left", ()))
        noised = "release" if entry.get("private") else "summary"
        found.update(key for key, lost in (("rows", "lost_rows"), (noised, "lost_epsilon")) if entry.get(lost))
        found.update(part for part in ("head", "gate") if entry.get(part))
    return found


def rows_left(entries: Iterable[Entry]) -> set[tuple[str, str]]:
    """Each distinct row that was sent, or published inside a model, by its keyed hash and its source."""
    rows: set[tuple[str, str]] = set()
    for entry in entries:
        if entry.get("kind") == "sent":
            rows.add((entry.get("row", ""), entry.get("first_source") or entry.get("source", "")))
        elif entry.get("kind") == "rows in model":
            rows.update((row, source) for row, source in entry.get("rows", ()))
    return rows


def privacy_spent(entries: Sequence[Entry]) -> tuple[float, float]:
    """Epsilon and delta, added up. Epsilon includes what a restored log has lost, whose delta is not known."""
    private = [entry for entry in entries if entry.get("epsilon")]
    lost = sum(entry.get("lost_epsilon", 0.0) for entry in entries)
    return float(lost + sum(entry["epsilon"] for entry in private)), float(sum(entry["delta"] for entry in private))


class DisclosureLog:
    """Entries are only ever added. Each one's hash covers the one before, so an edit breaks the chain."""

    def __init__(self, database: Database) -> None:
        self.database, self._store = database, PartyStore(database)
        self._spending = Spending()

    def head(self) -> LogHead:
        return self._store.log_head

    def add(self, kind: str, run: str, **fields: Any) -> None:
        with self.database.transaction():
            head = self.head()
            entry = {"number": head.entries + 1, "time": logs.now(), "run": run, "kind": kind, **fields}
            text = json.dumps(entry, ensure_ascii=False)
            link = digest((head.hash + text).encode())
            self.database.query("INSERT INTO log VALUES (?, ?, ?)", entry["number"], text, link)
            self._store.log_head = LogHead(entries=entry["number"], hash=link)

    def add_gap(self, lost: LogHead, rows: int, epsilon: float, private: bool = False) -> None:
        """Stand in for the entries up to `lost`. Their numbers are not used again. `private` is of the run."""
        with self.database.transaction():
            after = self.head().entries
            place = {"number": max(after, lost.entries) + 1, "after": after, "lost": lost.model_dump()}
            self.add(
                "recovered", "", **place, lost_rows=rows, lost_epsilon=epsilon, **({"private": True} if private else {})
            )

    def accounts_for(self, head: LogHead) -> bool:
        """Whether the log once ended there, or has counted that end as lost."""
        if not head.entries or self.database.query(
            "SELECT 1 FROM log WHERE number = ? AND hash = ?", head.entries, head.hash
        ):
            return True
        return any(entry["lost"] == head.model_dump() for entry in self.entries("recovered"))

    def rows_lost(self) -> int:
        """Rows that left, and that a restored log cannot name."""
        return sum(entry["lost_rows"] for entry in self.entries("recovered"))

    def epsilon_spent(self) -> float:
        return privacy_spent(self.entries())[0]

    def spending(self) -> Spending:
        """Over all runs. It is asked for at every step, so it is added up again only after an entry that costs."""
        statement = "SELECT 1 FROM log WHERE number > ? AND json_extract(entry, '$.kind') NOT IN (?, ?, ?)"
        with self.database.lock:
            if self.database.query(statement, self._spending.head.entries, "published", "received", "repaired"):
                rows = len(self.rows_disclosed()) + self.rows_lost()
                self._spending = Spending(rows=rows, epsilon=self.epsilon_spent())
            self._spending = self._spending.but(head=self.head())
            return self._spending

    def share(self, run: str, kinds: Iterable[str], client: str = "") -> None:
        """Call this before those kinds of thing leave. Each is logged once in a run, or once for each client."""
        store = RunStore(self.database, run)
        with self.database.lock:
            logged = store.shared
            if new := sorted(kind for kind in kinds if (kind, client) not in logged):
                with self.database.transaction():
                    self.add("shared", run, left=new, **({"receivers": [client]} if client else {}))
                    store.shared = (*logged, *((kind, client) for kind in new))

    def entries(self, kind: str | None = None, run: str | None = None) -> list[Entry]:
        statement = "SELECT entry FROM log WHERE json_valid(entry) ORDER BY number"
        found = [json.loads(row[0]) for row in self.database.query(statement)]
        return [
            e for e in found if isinstance(e, dict) and kind in (None, e.get("kind")) and run in (None, e.get("run"))
        ]

    def with_totals(self, tally: Tally, run: str) -> Tally:
        """The tally, with what the log says has left: the kinds in that run, and the rows in all runs."""
        left = tuple(sorted(kinds_left(self.entries(run=run))))
        return tally.but(left=left, rows_sent_all_runs=self.spending().rows)

    def links(self) -> dict[int, str]:
        return {row["number"]: row["hash"] for row in self.database.query("SELECT number, hash FROM log")}

    def faults(self) -> list[str]:
        """Where the chain is broken."""
        found, previous, count = [], "", 0
        with self.database.transaction():
            gaps = {(entry.get("after"), entry.get("number")) for entry in self.entries("recovered")}
            for number, text, link in self.database.query("SELECT * FROM log ORDER BY number"):
                if number != count + 1 and (count, number) not in gaps:
                    found.append(f"entry {count + 1} is missing")
                elif digest((previous + text).encode()) != link:
                    found.append(f"entry {number} has been edited or inserted")
                previous, count = link, number
            head = self.head()
        if (head.entries, head.hash) != (count, previous):
            found.append(f"the log ends at entry {count}, but its head is that of entry {head.entries}")
        return found

    def rows_disclosed(self, run: str | None = None) -> set[tuple[str, str]]:
        return rows_left(self.entries(run=run))
