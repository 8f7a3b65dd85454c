"""The operator's side of the review queue. It works while the party runs."""

import json
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from hmr_common import logs
from hmr_common.errors import InputError
from hmr_common.storage.database import Database
from hmr_party.state.database import open_state
from hmr_party.state.stores import PartyStore

_WAITING = "SELECT id, row, source, label, receivers, time FROM reviews WHERE decision = 'waiting'"


def _check(database: Database, approve: Sequence[int], decline: Sequence[int]) -> None:
    if both := set(approve) & set(decline):
        raise InputError(f"row {min(both)} of the queue cannot be both approved and declined")
    decisions = dict(map(tuple, database.query("SELECT id, decision FROM reviews")))
    for number in (*approve, *decline):
        if number not in decisions:
            raise InputError(f"the queue has no entry {number}")
        if number in approve and decisions[number] == "declined":
            raise InputError(f"entry {number} of the queue was declined, and a decline is for good")


def check(folder: Path, approve: Sequence[int], decline: Sequence[int]) -> None:
    """Refuse what `review` would refuse, and decide nothing."""
    with closing(open_state(folder, create=False)) as database:
        _check(database, approve, decline)


def run_has_ended(folder: Path) -> bool:
    with closing(open_state(folder, create=False)) as database:
        return PartyStore(database).last_board is not None


def review(folder: Path, approve: Sequence[int] = (), decline: Sequence[int] = ()) -> list[dict[str, Any]]:
    """Record the decisions, and return the rows that still wait. A `record` is None until its party has stored it."""
    with closing(open_state(folder, create=False)) as database, database.transaction():
        _check(database, approve, decline)
        for decision, numbers in (("approved", approve), ("declined", decline)):
            for number in numbers:
                database.query("UPDATE reviews SET decision = ?, time = ? WHERE id = ?", decision, logs.now(), number)
        store, waiting = PartyStore(database), list(map(dict, database.query(_WAITING)))
        records = {key: cells for key, cells in store.waiting_records.items() if key in {row["row"] for row in waiting}}
        if approve or decline:
            store.waiting_records = records
        key, earlier = store.row_word, store.earlier_words
    for row in waiting:
        row |= {
            "key": earlier.get(row["id"], key) or None,
            "receivers": json.loads(row["receivers"]),
            "record": records.get(row.pop("row")),
        }
    return waiting
