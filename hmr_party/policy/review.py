"""The operator's side of the review queue. It works while the party runs."""

import json
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from hmr_common import logs
from hmr_common.errors import InputError
from hmr_common.storage.database import Database
from hmr_party.state.database import open_state
from hmr_party.state.disclosure_log import DisclosureLog
from hmr_party.state.entries import Settled
from hmr_party.state.stores import PartyStore

Settlements = Mapping[int, Sequence[str]]  # by entry, where its row is now, or nowhere if it is gone
_WAITING = "SELECT id, row, source, label, receivers, time FROM reviews WHERE decision = 'waiting'"


def _check(database: Database, approve: Sequence[int], decline: Sequence[int], settle: Settlements) -> None:
    if both := set(approve) & set(decline):
        raise InputError(f"row {min(both)} of the queue cannot be both approved and declined")
    decisions = dict(map(tuple, database.query("SELECT id, decision FROM reviews")))
    for number in (*approve, *decline, *settle):
        if number not in decisions:
            raise InputError(f"the queue has no entry {number}")
        if number in approve and decisions[number] == "declined":
            raise InputError(f"entry {number} of the queue was declined, and a decline is for good")
        if number in settle and decisions[number] != "declined":
            raise InputError(f"entry {number} of the queue was not declined, so there is nothing to settle")
        if number in settle and not settle[number] and not PartyStore(database).trace(number).is_lost:
            raise InputError(f"the party has not stopped for entry {number}, so it cannot be called gone")


def check(folder: Path, approve: Sequence[int], decline: Sequence[int], settle: Settlements) -> None:
    """Refuse what `review` and `settle` would refuse, and decide nothing."""
    with closing(open_state(folder, create=False)) as database:
        _check(database, approve, decline, settle)


def settle(folder: Path, settlements: Settlements) -> list[dict[str, Any]]:
    """Log where a person says that declined rows are, and return those that the party still cannot find."""
    with closing(open_state(folder, create=False)) as database, database.transaction():
        _check(database, (), (), settlements)
        store, lost = PartyStore(database), []
        for entry in database.query("SELECT * FROM reviews WHERE decision = 'declined' ORDER BY id"):
            number, was = entry["id"], store.row_in_words(entry)
            trace = store.trace(number)
            if number in settlements:
                found = tuple(settlements[number])
                store.keep_trace(number, trace.but(is_lost=False, told=found, is_gone=not found))
                DisclosureLog(database).add(Settled(entry=number, was=was, found=found))
            elif trace.is_lost:
                likeliest = [{"source": source, "same_cells": count} for source, count in trace.likeliest]
                row = {"id": number, "lost": True, "was": was, "label": entry["label"], "time": entry["time"]}
                lost.append(row | {"likeliest": likeliest, "not_in_data": list(trace.told)})
    return lost


def run_has_ended(folder: Path) -> bool:
    with closing(open_state(folder, create=False)) as database:
        return PartyStore(database).last_board is not None


def review(folder: Path, approve: Sequence[int] = (), decline: Sequence[int] = ()) -> list[dict[str, Any]]:
    """Record the decisions, and return the rows that still wait. A `record` is None until its party has stored it."""
    with closing(open_state(folder, create=False)) as database, database.transaction():
        _check(database, approve, decline, {})
        for decision, numbers in (("approved", approve), ("declined", decline)):
            for number in numbers:
                database.query("UPDATE reviews SET decision = ?, time = ? WHERE id = ?", decision, logs.now(), number)
        store, waiting = PartyStore(database), list(map(dict, database.query(_WAITING)))
        records = {key: cells for key, cells in store.waiting_records.items() if key in {row["row"] for row in waiting}}
        if approve or decline:
            store.waiting_records = records
        words = {row["id"]: store.word_of(row["id"]) for row in waiting}
    for row in waiting:
        row |= {
            "key": words[row["id"]] or None,
            "receivers": json.loads(row["receivers"]),
            "record": records.get(row.pop("row")),
        }
    return waiting
