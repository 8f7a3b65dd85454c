"""What left each party and what arrived, and whether the parties' folders and the scheduler's agree."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from hmr.audit.own_checks import own_faults
from hmr.audit.reconciling import Reconciliation
from hmr.audit.records import Audit, PartyRecord
from hmr_common.errors import InputError
from hmr_party.state.database import STATE_FILE, open_state
from hmr_party.state.stores import PartyStore
from hmr_server.ledger import LEDGER_FILE, Ledger


def audit(folders: Sequence[Path]) -> Audit:
    """Each folder is a party's, a scheduler's, or a whole run's."""
    parties, schedulers = _sorted_out(folders)
    whole_run = any(map(_is_a_run, folders))
    if len(schedulers) > 1 or not (parties or whole_run):
        raise InputError("give one run, or the parties' folders and at most one scheduler's")
    found = Audit([PartyRecord.read(folder) for folder in parties])
    found.faults = [f"{party.name}: {fault}" for party in found.parties for fault in own_faults(party)]
    if schedulers:
        _reconcile(found, schedulers[0], whole_run)
    return found


def party_folders(folder: Path) -> dict[str, Path]:
    """By name, from a run's folder or one party's."""
    if not (parties := _sorted_out([folder])[0]):
        raise InputError(f"{folder} holds no party's state; give a party's folder, or that of `hmr run`")
    found = {}
    for party in parties:
        with closing(open_state(party, create=False)) as database:
            found[PartyStore(database).name or party.name] = party
    return found


def _is_a_run(folder: Path) -> bool:
    return (folder / "parties").is_dir() or (folder / "scheduler").is_dir()


def _sorted_out(folders: Sequence[Path]) -> tuple[list[Path], list[Path]]:
    """The parties' folders, and the schedulers'."""
    parties, schedulers = [], []
    for folder in folders:
        if _is_a_run(folder):
            schedulers.append(folder / "scheduler")
            parties += sorted(path.parent for path in folder.glob(f"parties/*/{STATE_FILE}"))
        elif (folder / LEDGER_FILE).exists():
            schedulers.append(folder)
        elif (folder / STATE_FILE).exists():
            parties.append(folder)
        else:
            raise InputError(f"{folder} is not the folder of a run, a party or a scheduler")
    return parties, schedulers


def _reconcile(found: Audit, scheduler: Path, whole_run: bool) -> None:
    if not (scheduler / LEDGER_FILE).exists():
        found.faults.append("the scheduler's ledger is missing")
        return
    ledger = Ledger(scheduler, create=False)
    with closing(ledger.database):
        comparison = Reconciliation(found, ledger)
        comparison.check_budgets()
        for party in found.parties:
            comparison.check_log(party)
        comparison.check_grants()
        comparison.check_receipts(scheduler)
        comparison.check_members(whole_run)
    found.reconciled = True
