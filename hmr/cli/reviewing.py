"""`hmr review`, for one party's folder or a whole run's."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hmr.audit import party_folders
from hmr.cli import console
from hmr_common.errors import InputError, listing
from hmr_party.policy import review as queue

Waiting = dict[str, Any]


def _numbers(given: Sequence[str], folders: Mapping[str, Path]) -> dict[str, list[int]]:
    """By party, from ID or NAME:ID. Every party counts from 1, so among several a bare number is never guessed at."""
    found: dict[str, list[int]] = {name: [] for name in folders}
    for entry in given:
        name, _, number = entry.rpartition(":")
        if not (number.isascii() and number.isdigit()):
            raise InputError(f"{entry!r} is not an id of the queue; give the number after Entry in `hmr review`")
        if not name and len(folders) > 1:
            raise InputError(f"this run has several parties, so say whose entry it is, as in NAME:{number}")
        if name and name not in folders:
            raise InputError(f"there is no party {name!r} here, only {listing(folders)}")
        found[name or next(iter(folders))].append(int(number))
    return found


def decide(folder: Path, approve: Sequence[str], decline: Sequence[str]) -> list[Waiting]:
    """The rows that still wait. If one decision is refused, none is made."""
    folders = party_folders(folder)
    approved, declined = _numbers(approve, folders), _numbers(decline, folders)
    for name, own in folders.items():
        try:
            queue.check(own, approved[name], declined[name])
        except InputError as error:
            raise InputError(f"party {name!r}: {error}. Nothing was decided") from None
    waiting = [
        row | {"party": name, "decide_as": f"{name}:{row['id']}" if len(folders) > 1 else str(row["id"])}
        for name, own in folders.items()
        for row in queue.review(own, approved[name], declined[name])
    ]
    if approve or decline:
        console.tell(f"Approved {len(approve)} and declined {len(decline)}.")
    if (approve or waiting) and all(map(queue.run_has_ended, folders.values())):
        console.tell("The run has ended. Approved rows can go once it is continued, with a larger --budget.")
    return waiting


def show(waiting: Sequence[Waiting]) -> None:
    for row in waiting:
        where = f"{row['key'] or ('line' if row['record'] else 'line or file')} {row['source']}"
        console.say(
            f"Entry {row['decide_as']}: {where}, labelled {row['label']!r}, would go to {listing(row['receivers'])}."
        )
        if row["record"]:
            cells = ((column, cell or "(missing)") for column, cell in row["record"].items())
            console.out.print(console.table(("column", "would be sent as"), cells, left=2), "")
        elif row["record"] is None:
            console.say("Its cells are shown once the party has run again, if the row is still in its file.\n")
        else:
            console.say("The image itself would be sent, or its embedding. Open it to see it.\n")
    if waiting:
        console.say("Decide with --approve ENTRY or --decline ENTRY.")
    else:
        console.say("No row is waiting.")
