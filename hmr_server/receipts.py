"""Which examples must be erased, and the receipts that say where they have been.

An example must go once its sender has withdrawn it, or has been missing from a later run. That is worked out from all
the ledger's runs, and asked for at the start of each. So it holds after --new-run, after the sender has come back, and
at a receiver that was restored from an older copy.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hmr_common.formats import Stored
from hmr_common.protocol.messages import Task
from hmr_common.records import Record
from hmr_common.storage import files
from hmr_server.core.run import Run
from hmr_server.ledger import Granted, Ledger

RECEIPTS_FOLDER = "receipts"


class Receipt(Record):
    exchange: str
    receiver: str
    erased: str | None  # the time; None if the receiver has not said so, as when it has left too


class Receipts(Stored):
    """One sender's, with one for each delivery."""

    sender: str
    examples: tuple[Receipt, ...]


@dataclass(frozen=True)
class Erasures:
    departed: tuple[str, ...]  # the parties of earlier runs that this one lacks
    withdrawn: tuple[str, ...]  # exchanges whose senders took them back
    left_behind: tuple[Granted, ...]  # those whose senders were missing from a later run

    @staticmethod
    def of(current: Run, ledger: Ledger) -> "Erasures":
        # A run that never got past agreeing, as when a party was left out by mistake, has asked nobody to erase.
        earlier = [state.run for state in ledger.states() if state.run.id != current.id and state.run.has_begun]
        runs = [*earlier, current]
        departed = dict.fromkeys(party for run in earlier for party in run.parties if party not in current.parties)
        withdrawn = dict.fromkeys(exchange for run in runs for exchange in run.lineage.withdrawn)
        stayed = _always_there_since(runs)
        left_behind = (grant for grant in ledger.grants() if grant.sender not in stayed[grant.run])
        return Erasures(tuple(departed), tuple(withdrawn), tuple(left_behind))

    def asked_in(self, task: Task, party: str) -> Task:
        """A party that has come back keeps its own rows. The examples of one that is still away go by its name."""
        of_returned = [grant for grant in self.left_behind if grant.sender not in (*self.departed, party)]
        withdrawn = dict.fromkeys([*self.withdrawn, *(grant.request.exchange for grant in of_returned)])
        return task.but(departed=self.departed, withdrawn=tuple(withdrawn))

    def write_receipts(self, folder: Path, ledger: Ledger) -> None:
        due = {*self.withdrawn, *(grant.request.exchange for grant in self.left_behind)}
        delivered = ledger.deliveries()
        by_sender: dict[str, list[Receipt]] = {party: [] for party in self.departed}
        for grant in ledger.grants():
            exchange = grant.request.exchange
            if exchange in due:
                by_sender.setdefault(grant.sender, []).extend(
                    Receipt(exchange=exchange, receiver=receiver, erased=ledger.erased_at(exchange, receiver))
                    for receiver in grant.request.receivers
                    if (exchange, receiver) in delivered
                )
        for sender, examples in by_sender.items():
            content = Receipts(sender=sender, examples=tuple(examples)).model_dump_json(indent=1)
            files.write(files.owner_only_folder(folder / RECEIPTS_FOLDER) / f"{sender}.json", content.encode())


def _always_there_since(runs: Sequence[Run]) -> dict[str, set[str]]:
    """For each run, the parties that were in it and in every later one."""
    return {
        run.id: set(run.parties).intersection(*(later.parties for later in runs[at:])) for at, run in enumerate(runs)
    }


def read_receipts(folder: Path) -> list[Receipts]:
    paths = sorted((folder / RECEIPTS_FOLDER).glob("*.json"))
    return [Receipts.from_bytes(files.read(path), path) for path in paths]
