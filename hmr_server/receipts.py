"""Receipts for erased examples, written for each party that has left or has withdrawn a row."""

import json
from collections import defaultdict
from pathlib import Path

from hmr_common.storage import files
from hmr_server.ledger import Ledger
from hmr_server.run import Run

RECEIPTS_FOLDER = "receipts"


def write_receipts(folder: Path, run: Run, ledger: Ledger) -> None:
    """A line for each delivery. Its `erased` is null if the receiver has not said so, as when it has left too."""
    delivered = ledger.receipts()
    by_sender: dict[str, list[dict[str, str | None]]] = defaultdict(list)
    for grant in ledger.grants():
        exchange = grant.request.exchange
        if grant.sender in run.departed or exchange in run.withdrawn:
            receivers = [receiver for receiver in grant.request.receivers if (exchange, receiver) in delivered]
            by_sender[grant.sender] += [
                {"exchange": exchange, "receiver": receiver, "erased": ledger.erased_at(exchange, receiver)}
                for receiver in receivers
            ]
    for sender in {*run.departed, *by_sender}:
        content = json.dumps({"format": 1, "sender": sender, "examples": by_sender[sender]}, indent=1)
        files.write(files.owner_only_folder(folder / RECEIPTS_FOLDER) / f"{sender}.json", content.encode())
