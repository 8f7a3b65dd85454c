"""What an audit reads from a party's folder, and what it finds."""

from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from hmr_party.state.database import open_state
from hmr_party.state.disclosure_log import DisclosureLog
from hmr_party.state.entries import Entry, Recovered, kinds_left, rows_left
from hmr_party.state.stores import PartyStore

E = TypeVar("E", bound=Entry)


@dataclass
class PartyRecord:
    name: str
    entries: list[Entry]
    links: dict[int, str]
    faults: list[str]
    rows_disclosed: int
    stored: set[str]  # the exchanges in its table of examples, other than its own
    held: set[str]  # those of them that have not been erased

    @staticmethod
    def read(folder: Path) -> "PartyRecord":
        with closing(open_state(folder, create=False)) as database, database.transaction():
            log, name = DisclosureLog(database), PartyStore(database).name or folder.name
            faults = log.faults()
            examples = database.query("SELECT exchange, content NOT NULL FROM examples WHERE sender != ?", name)
            return PartyRecord(
                name,
                log.entries(),
                log.links(),
                faults,
                rows_disclosed=0 if faults else log.spending().rows,
                stored={exchange for exchange, _ in examples},
                held={exchange for exchange, is_held in examples if is_held},
            )

    def of_kind(self, kind: type[E]) -> list[E]:
        return [entry for entry in self.entries if isinstance(entry, kind)]

    @property
    def lost_until(self) -> int:
        """The number of its last recovery's entry, or 0. Entries before that may be missing."""
        return max((entry.number for entry in self.of_kind(Recovered)), default=0)

    @property
    def runs(self) -> dict[str, list[Entry]]:
        """Its entries by run, oldest first."""
        runs: dict[str, list[Entry]] = {}
        for entry in (entry for entry in self.entries if entry.run):
            runs.setdefault(entry.run, []).append(entry)
        return runs

    def rows_in(self, run: str) -> int:
        return 0 if self.faults else len(rows_left(self.runs.get(run, ())))

    @property
    def partly_logged(self) -> list[str]:
        """The runs that only the first release worked on. It logged rows, models and summaries, and nothing else."""
        return [run for run, entries in self.runs.items() if "contact" not in kinds_left(entries)]


@dataclass
class Audit:
    parties: list[PartyRecord]
    reconciled: bool = False
    faults: list[str] = field(default_factory=list)
    unfinished: list[str] = field(default_factory=list)  # what a crash may leave behind, and is no fault

    @property
    def latest_run(self) -> str:
        begun = [(entries[0].time, run) for party in self.parties for run, entries in party.runs.items()]
        return max(begun, default=("", ""))[1]
