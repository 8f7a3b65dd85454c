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


def _settlements(
    found: Sequence[str], gone: Sequence[str], folders: Mapping[str, Path]
) -> dict[str, dict[int, list[str]]]:
    """By party, from ENTRY=ROW and ENTRY."""
    settled: dict[str, dict[int, list[str]]] = {name: {} for name in folders}
    for given in found:
        entry, _, source = given.partition("=")
        if not source:
            raise InputError(f"--found needs ENTRY=ROW, with the row's line, key or file name, as in {entry}=57")
        for name, numbers in _numbers([entry], folders).items():
            for number in numbers:
                settled[name].setdefault(number, []).append(source)
    for name, numbers in _numbers(gone, folders).items():
        for number in numbers:
            if settled[name].setdefault(number, []):
                raise InputError(f"entry {number} cannot be both found and gone")
    return settled


def decide(
    folder: Path, approve: Sequence[str], decline: Sequence[str], found: Sequence[str], gone: Sequence[str]
) -> list[Waiting]:
    """The rows that still wait, and the declined ones that are lost. If one decision is refused, none is made."""
    folders = party_folders(folder)
    approved, declined = _numbers(approve, folders), _numbers(decline, folders)
    settled = _settlements(found, gone, folders)
    for name, own in folders.items():
        try:
            queue.check(own, approved[name], declined[name], settled[name])
        except InputError as error:
            raise InputError(f"party {name!r}: {error}. Nothing was decided") from None
    waiting = [
        row | {"party": name, "decide_as": f"{name}:{row['id']}" if len(folders) > 1 else str(row["id"])}
        for name, own in folders.items()
        for row in (*queue.review(own, approved[name], declined[name]), *queue.settle(own, settled[name]))
    ]
    if approve or decline:
        console.tell(f"Approved {len(approve)} and declined {len(decline)}.")
    if found or gone:
        console.tell("That is in the log. Start again with the usual command, before the data changes.")
    may_go = approve or any("lost" not in row for row in waiting)
    if may_go and all(map(queue.run_has_ended, folders.values())):
        console.tell("The run has ended. Approved rows can go once it is continued, with a larger --budget.")
    return waiting


def _show_lost(row: Waiting) -> None:
    console.say(
        f"Entry {row['decide_as']}: {row['was']}, labelled {row['label']!r}, was declined on {row['time'][:10]}, "
        "and cannot be found for sure. The party sends nothing until that is settled."
    )
    if row["not_in_data"]:
        console.say(f"It was said to be row {listing(row['not_in_data'])}, but the data has no such row.")
    if likeliest := ", ".join(f"{each['source']} ({each['same_cells']})" for each in row["likeliest"]):
        console.say(f"The likeliest rows now, with how many of its cells they have: {likeliest}.")
    console.say(f"Settle it with --found {row['decide_as']}=ROW, or --gone {row['decide_as']}.\n")


def show(rows: Sequence[Waiting]) -> None:
    waiting = [row for row in rows if "lost" not in row]
    for row in rows:
        if "lost" in row:
            _show_lost(row)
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
    elif not rows:
        console.say("No row is waiting.")
