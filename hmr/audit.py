"""What left each party and what arrived, and whether the parties' logs and the scheduler's ledger agree."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hmr_common.errors import InputError
from hmr_party.state.database import STATE_FILE, open_state
from hmr_party.state.disclosure_log import DisclosureLog, Entry, kinds_left, rows_left
from hmr_party.state.stores import PartyStore
from hmr_server.ledger import LEDGER_FILE, Ledger


@dataclass
class PartyRecord:
    name: str
    entries: list[Entry]
    links: dict[int, str]
    faults: list[str]
    rows_disclosed: int
    stored: set[str]  # the exchanges in its table of examples, other than its own

    def of_kind(self, kind: str) -> list[Entry]:
        return [entry for entry in self.entries if entry.get("kind") == kind]

    @property
    def lost_until(self) -> int:
        """The number of its last recovery's entry, or 0. Entries before that may be missing."""
        return max((entry["number"] for entry in self.of_kind("recovered")), default=0)

    @property
    def runs(self) -> dict[str, list[Entry]]:
        """Its entries by run, oldest first."""
        runs: dict[str, list[Entry]] = {}
        for entry in (entry for entry in self.entries if entry.get("run")):
            runs.setdefault(entry["run"], []).append(entry)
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
        begun = [(str(entries[0].get("time")), run) for party in self.parties for run, entries in party.runs.items()]
        return max(begun, default=("", ""))[1]


def _read_party(folder: Path) -> PartyRecord:
    database = open_state(folder, create=False)
    try:
        with database.transaction():
            log, name = DisclosureLog(database), PartyStore(database).name or folder.name
            faults = log.faults()
            stored = {row[0] for row in database.query("SELECT exchange FROM examples WHERE sender != ?", name)}
            return PartyRecord(name, log.entries(), log.links(), faults, 0 if faults else log.spending().rows, stored)
    finally:
        database.close()


def _own_faults(party: PartyRecord) -> Iterator[str]:
    yield from party.faults
    for exchange in party.stored ^ {entry.get("exchange") for entry in party.of_kind("received")}:
        yield f"its log and its store disagree on whether example {exchange} arrived"
    for kind in ("sent", "received"):
        counts = Counter(entry.get("exchange") for entry in party.of_kind(kind))
        yield from (f"example {exchange} is logged as {kind} twice" for exchange, count in counts.items() if count > 1)
    shared = Counter(
        (entry.get("run"), kind, *entry.get("receivers", ()))
        for entry in party.of_kind("shared")
        for kind in entry.get("left", ())
    )
    yield from (f"{key[1]!r} is logged as shared twice in one run" for key, count in shared.items() if count > 1)
    learned = Counter(exchange for entry in party.of_kind("published") for exchange in entry.get("learned", ()))
    yield from (f"example {exchange} was learned twice" for exchange, count in learned.items() if count > 1)


def _reconcile(audit: Audit, ledger: Ledger) -> None:
    states = {state.run.id: state for state in ledger.states()}
    grants = {granted.request.exchange: granted for granted in ledger.grants()}
    receipts, parties = ledger.receipts(), {party.name: party for party in audit.parties}
    for run, state in states.items():
        granted = sum(grant.run == run for grant in grants.values())
        if state.run.lost:
            audit.unfinished.append(f"run {run} counts {state.run.lost} send(s) from before a recovery as spent")
        if granted != state.run.spent - state.run.lost - state.run.spent_before or granted > state.run.settings.budget:
            audit.faults.append(f"the ledger has {granted} grants for run {run}, which spent {state.run.spent}")
    sent = {(party.name, e.get("exchange")) for party in audit.parties for e in party.of_kind("sent")}
    whole = {party.name for party in audit.parties if not party.lost_until}
    for party in audit.parties:
        heads = [head for head in ledger.heads(party.name) if head.entries >= party.lost_until]
        excused = ledger.excused(party.name)
        if broken := [head.entries for head in heads if party.links.get(head.entries) != head.hash]:
            audit.faults.append(f"{party.name}: entry {broken[0]} is not the one whose hash the scheduler holds")
        lodged = max((head.entries for head in heads), default=party.lost_until)
        for entry in (entry for entry in party.entries if entry.get("run") in states):
            where, grant = f"{party.name}: entry {entry.get('number')}", grants.get(entry.get("exchange", ""))
            terms = grant and (grant.run, grant.sender, grant.request.commitment)
            claimed = entry["run"], entry.get("sender", party.name), entry.get("commitment")
            is_exchange = entry.get("kind") in ("sent", "received")
            unconfirmed = entry.get("kind") == "received" and (entry.get("exchange"), party.name) not in receipts
            if is_exchange and entry.get("number", 0) <= excused and (not grant or unconfirmed):
                audit.unfinished.append(f"{where} is of a grant that the ledger lost before it was recovered")
            elif entry.get("kind") == "sent":
                if not grant or terms != claimed or list(grant.request.receivers) != entry.get("receivers"):
                    audit.faults.append(f"{where} sends a row without a matching grant")
            elif entry.get("kind") == "received":
                if terms != claimed or (entry["exchange"], party.name) not in receipts:
                    audit.faults.append(f"{where} receives an example without a matching grant")
                elif claimed[1] in whole and (claimed[1], entry["exchange"]) not in sent:
                    audit.faults.append(f"{where} receives an example that {claimed[1]} has not logged as sent")
            # Clients, a party that was away and a slow delivery may come after the end. The last has its receipt.
            may_be_late = entry.get("kind") in ("shared", "received")
            if (
                not may_be_late
                and entry.get("number", 0) > max(lodged, excused)
                and party.name in states[entry["run"]].told_finished
            ):
                audit.faults.append(f"{where} was added after the run had ended")
    for exchange, grant in grants.items():
        if grant.sender in parties and (grant.sender, exchange) not in sent:
            if grant.sender not in whole:
                audit.unfinished.append(f"grant {exchange} is not in what {grant.sender} kept of its log")
            elif any((exchange, receiver) in receipts for receiver in grant.request.receivers):
                audit.faults.append(f"{grant.sender}: example {exchange} was delivered, but is not in its log")
            else:
                audit.unfinished.append(f"grant {exchange} to {grant.sender} was never used")
            continue
        for receiver in grant.request.receivers:
            if receiver not in parties or exchange in parties[receiver].stored:
                continue
            if (exchange, receiver) in receipts:
                audit.unfinished.append(f"example {exchange} reached {receiver}, whose state no longer records it")
            else:
                audit.unfinished.append(f"example {exchange} did not reach {receiver}; it counts as disclosed")


def audit(folders: Sequence[Path]) -> Audit:
    """Each folder is a party's, a scheduler's, or a whole run's."""
    party_folders: list[Path] = []
    ledgers: list[Path] = []
    whole_run = False
    for folder in folders:
        if (folder / "parties").is_dir() or (folder / "scheduler").is_dir():
            whole_run = True
            ledgers.append(folder / "scheduler")
            party_folders += sorted(path.parent for path in folder.glob(f"parties/*/{STATE_FILE}"))
        elif (folder / LEDGER_FILE).exists():
            ledgers.append(folder)
        elif (folder / STATE_FILE).exists():
            party_folders.append(folder)
        else:
            raise InputError(f"{folder} is not the folder of a run, a party or a scheduler")
    if len(ledgers) > 1 or not (party_folders or whole_run):
        raise InputError("give one run, or the parties' folders and at most one scheduler's")
    found = Audit([_read_party(folder) for folder in party_folders])
    found.faults = [f"{party.name}: {fault}" for party in found.parties for fault in _own_faults(party)]
    if ledgers and not (ledgers[0] / LEDGER_FILE).exists():
        found.faults.append("the scheduler's ledger is missing")
    elif ledgers:
        ledger, found.reconciled = Ledger(ledgers[0], create=False), True
        _reconcile(found, ledger)
        joined, here = ({name for state in ledger.states() for name in state.members}, {p.name for p in found.parties})
        found.faults += [f"{name}: its state is missing" for name in sorted(joined - here) if whole_run]
        found.faults += [
            f"{p.name}: the ledger does not know it"
            for p in found.parties
            if p.entries != p.of_kind("shared") and p.name not in joined
        ]
        ledger.database.close()
    return found
