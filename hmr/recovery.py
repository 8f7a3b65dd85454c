"""`hmr recover`: the operator's word that a folder was restored or lost, and that HMR may go on from it."""

import contextlib
from pathlib import Path

from hmr_common.errors import InputError
from hmr_common.storage import files
from hmr_party.state.database import STATE_FILE, open_state
from hmr_party.state.stores import PartyStore
from hmr_server.federation import SETTINGS_FILE
from hmr_server.ledger import LEDGER_FILE, Ledger
from hmr_server.orders import Orders


def _mark_party(folder: Path) -> None:
    with contextlib.closing(open_state(folder)) as database:
        PartyStore(database).recovering = True


def _mark_scheduler(folder: Path) -> None:
    ledger = Ledger(files.owner_only_folder(folder))
    with contextlib.closing(ledger.database), ledger.database.transaction():
        ledger.recovering = True
        Orders(ledger).doubt()


def recover(folder: Path) -> None:
    """Only the other side knows what was lost, so the counting is done at the next contact."""
    whole_run = (folder / "parties").is_dir()
    is_scheduler = (folder / LEDGER_FILE).exists() or (folder / SETTINGS_FILE).exists()
    is_party = any((folder / name).exists() for name in (STATE_FILE, "keys", "parts"))
    if not (whole_run or is_scheduler or is_party):
        raise InputError(f"{folder} is not the folder of a run, a party or a scheduler")
    in_a_run = folder.resolve().parent.name == "parties" and (folder.resolve().parents[1] / "scheduler").is_dir()
    with files.owning(folder.resolve().parents[1] if in_a_run else folder):
        if whole_run:
            _mark_scheduler(folder / "scheduler")
            for party in filter(Path.is_dir, (folder / "parties").iterdir()):
                _mark_party(party)
        else:
            (_mark_scheduler if is_scheduler else _mark_party)(folder)
