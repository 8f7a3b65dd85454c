"""The scheduler's SQLite file: runs, grants, deliveries, the parties' log heads, and the accuracy curve."""

import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, Field

from hmr_common import __version__, logs
from hmr_common.formats import Format
from hmr_common.protocol.messages import Flow, GrantRequest, LogHead, Mark, Member, Progress, Spending
from hmr_common.storage.database import Database
from hmr_server.core.run import Run

LEDGER_FILE = "ledger.db"
_TABLES = """
CREATE TABLE runs (id TEXT PRIMARY KEY, state TEXT NOT NULL);
CREATE TABLE grants (
    exchange TEXT PRIMARY KEY, run TEXT NOT NULL, turn INTEGER NOT NULL, sender TEXT NOT NULL,
    receivers TEXT NOT NULL, commitment TEXT NOT NULL, time TEXT NOT NULL, UNIQUE (run, turn));
CREATE TABLE receipts (exchange TEXT, receiver TEXT, PRIMARY KEY (exchange, receiver));
CREATE TABLE heads (party TEXT, entries INTEGER, hash TEXT, PRIMARY KEY (party, entries, hash));
CREATE TABLE marks (run TEXT, task INTEGER, mark TEXT NOT NULL, PRIMARY KEY (run, task));
"""
_FORMAT = Format(5, "ledger:database")


class State(BaseModel):
    """A run, and what is kept about it besides the algorithm's own state."""

    run: Run
    members: dict[str, Member] = Field(default_factory=dict)
    bytes_sent: dict[str, int] = Field(default_factory=dict)
    seconds_train: float = 0.0
    seconds_exchange: float = 0.0
    told_finished: list[str] = Field(default_factory=list)
    silent: list[str] = Field(default_factory=list)  # parties whose process has stopped calling
    joint_rounds: int = 0  # done, as a party last said
    release: str = __version__  # of the scheduler that last worked on the run

    @property
    def mark(self) -> Mark:
        """The point of the accuracy curve that the open task has measured."""
        run = self.run
        return Mark(
            examples=run.account.spent,
            violations=run.violations,
            seconds=self.seconds_exchange,
            bytes_sent=sum(self.bytes_sent.values()),
            versions=run.task.versions,
            held_back={party: report.held_back for party, report in run.task.reports.items() if report.held_back},
        )

    @property
    def roster(self) -> tuple[Member, ...]:
        return tuple(
            self.members[name].but(present=name in self.run.present) if name in self.members else Member(name=name)
            for name in self.run.parties
        )


@dataclass(frozen=True)
class Granted:
    run: str
    sender: str
    request: GrantRequest


class Ledger:
    """The scheduler's record. Grants, deliveries and log heads are only ever added to it."""

    def __init__(self, folder: Path, create: bool = True) -> None:
        self.database = Database(folder / LEDGER_FILE, _TABLES, _FORMAT, create=create)

    def states(self) -> list[State]:
        """Every run, oldest first."""
        stored = self.database.query("SELECT state FROM runs ORDER BY rowid")
        return [State.model_validate_json(state) for (state,) in stored]

    def save(self, state: State) -> None:
        state.release = __version__
        statement = "INSERT INTO runs VALUES (?, ?) ON CONFLICT (id) DO UPDATE SET state = excluded.state"
        self.database.query(statement, state.run.id, state.model_dump_json())

    def add_grant(self, run: str, sender: str, request: GrantRequest) -> None:
        values = (request.exchange, run, request.turn, sender, json.dumps(request.receivers), request.commitment)
        self.database.query("INSERT INTO grants VALUES (?, ?, ?, ?, ?, ?, ?)", *values, logs.now())

    def grants(self, exchange: str | None = None) -> list[Granted]:
        """All of them, or the one with this id."""
        where, values = ("WHERE exchange = ?", [exchange]) if exchange is not None else ("", [])
        return [
            Granted(
                row["run"],
                row["sender"],
                GrantRequest.model_construct(
                    exchange=row["exchange"],
                    turn=row["turn"],
                    receivers=tuple(json.loads(row["receivers"])),
                    commitment=row["commitment"],
                ),
            )
            for row in self.database.query(f"SELECT * FROM grants {where} ORDER BY rowid", *values)
        ]

    def add_delivery(self, exchange: str, receiver: str) -> None:
        self.database.query("INSERT OR IGNORE INTO receipts VALUES (?, ?)", exchange, receiver)

    def deliveries(self) -> set[tuple[str, str]]:
        """Each exchange and receiver that was confirmed. Their table is called `receipts`."""
        return {(exchange, receiver) for exchange, receiver in self.database.query("SELECT * FROM receipts")}

    def note_erased(self, exchange: str, receiver: str) -> None:
        if not self.erased_at(exchange, receiver):
            self.database.put(f"erased/{exchange}/{receiver}", logs.now())

    def erased_at(self, exchange: str, receiver: str) -> str | None:
        found: str | None = self.database.get(f"erased/{exchange}/{receiver}")
        return found

    def erased(self) -> set[tuple[str, str]]:
        """Each exchange and receiver for which there is a time of erasure."""
        return {pair for pair in self.deliveries() if self.erased_at(*pair)}

    def flows(self, run: str) -> tuple[Flow, ...]:
        statement = "SELECT sender, receiver FROM receipts JOIN grants USING (exchange) WHERE run = ?"
        counts = Counter(map(tuple, self.database.query(statement, run)))
        return tuple(Flow(sender=pair[0], receiver=pair[1], examples=count) for pair, count in sorted(counts.items()))

    def spent_by_sender(self, run: str) -> dict[str, int]:
        rows = self.database.query("SELECT sender, count(*) FROM grants WHERE run = ? GROUP BY sender", run)
        return {row[0]: row[1] for row in rows}

    def lodge(self, party: str, head: LogHead, spending: Spending | None = None) -> None:
        if spending and spending.model_dump() != self.database.get(f"spending/{party}"):
            self.database.put(f"spending/{party}", spending.model_dump())
        if head.entries:
            self.database.query("INSERT OR IGNORE INTO heads VALUES (?, ?, ?)", party, head.entries, head.hash)

    def heads(self, party: str) -> list[LogHead]:
        rows = self.database.query("SELECT entries, hash FROM heads WHERE party = ? ORDER BY entries", party)
        return [LogHead(entries=entries, hash=head) for entries, head in rows]

    def lodged(self, party: str) -> Spending:
        """The party's latest head, and what it had spent by then."""
        return Spending(**self.database.get(f"spending/{party}", {}))

    @property
    def recovering(self) -> bool:
        """Set by `hmr recover`, until every party has been heard."""
        return bool(self.database.get("recovering"))

    @recovering.setter
    def recovering(self, value: bool) -> None:
        self.database.put("recovering", value)

    def add_gap(self, progress: Progress) -> None:
        """A party saw that run get further than this ledger records."""
        task, spent = self.gap(progress.run) or (0, 0)
        self.database.put(f"gap/{progress.run}", (max(task, progress.task), max(spent, progress.spent)))

    def gap(self, run: str) -> tuple[int, int] | None:
        """The last task and the budget spent, as far as a recovery learned them."""
        found = self.database.get(f"gap/{run}")
        return (found[0], found[1]) if found else None

    def excuse(self, party: str, entries: int) -> None:
        self.database.put(f"excused/{party}", max(entries, self.excused(party)))

    def excused(self, party: str) -> int:
        """How many entries the party's log had at the last recovery. Their grants may be lost."""
        return int(self.database.get(f"excused/{party}", 0))

    def add_mark(self, run: str, task: int, mark: Mark) -> None:
        self.database.query("INSERT INTO marks VALUES (?, ?, ?)", run, task, mark.model_dump_json())

    def marks(self, run: str, most: int, kept: int = 1) -> tuple[Mark, ...]:
        """The curve, thinned to `most` points. A later point replaces one at the same counts, save the first `kept`."""
        rows = self.database.query("SELECT mark FROM marks WHERE run = ? ORDER BY task", run)
        marks = [Mark.model_validate_json(row[0]) for row in rows]
        marks = marks[:kept] + list({(mark.examples, mark.violations): mark for mark in marks[kept:]}.values())
        if len(marks) > most:
            spaced = (round(place * (len(marks) - 1) / (most - 1)) for place in range(most))
            marks = [marks[place] for place in sorted({*range(kept + 1), *spaced})]
        return tuple(marks)
