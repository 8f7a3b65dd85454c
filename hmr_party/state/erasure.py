"""Erasing the examples that a party has received.

They live in the database, and a checkpoint of a user's model may hold copies. Nothing else caches them.
"""

import sqlite3
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from hmr_common.errors import InputError, listing
from hmr_common.storage import files
from hmr_common.storage.database import Database
from hmr_party.state.checkpoints import Checkpoints
from hmr_party.state.database import STATE_FILE, open_state
from hmr_party.state.disclosure_log import DisclosureLog
from hmr_party.state.entries import Erased
from hmr_party.state.stores import PartyStore

_EXAMPLES = "SELECT exchange, sender, learned, content NOT NULL AS held FROM examples"


@dataclass(frozen=True)
class Erasure:
    examples: int
    learned: int  # of those, how many a published version has learnt from
    checkpoints: int


def _wipe(
    database: Database, exchanges: Sequence[str], logged: Mapping[str | None, Sequence[sqlite3.Row]], checkpoints: int
) -> None:
    """`logged` has the examples that get an entry, by their sender, or under None for everyone's."""
    with database.transaction():
        for exchange in exchanges:
            database.query("UPDATE examples SET content = NULL WHERE exchange = ?", exchange)
        for sender, held in logged.items():
            named = tuple(row["exchange"] for row in held)
            entry = Erased(examples=len(named), sender=sender, exchanges=named, checkpoints=checkpoints)
            DisclosureLog(database).add(entry)
    database.scrub()  # even if none was held: an earlier try may have crashed between the commit and this


def erase_as_asked(database: Database, folder: Path, departed: Sequence[str], withdrawn: Sequence[str]) -> list[str]:
    """Erase those senders' examples and those exchanges, from all runs. Returns each one that the party ever had."""
    if not departed and not withdrawn:
        return []
    wanted = set(withdrawn)
    asked = [row for row in database.query(_EXAMPLES) if row["sender"] in departed or row["exchange"] in wanted]
    held: dict[str | None, list[sqlite3.Row]] = {}
    for row in asked:
        if row["held"]:
            held.setdefault(row["sender"], []).append(row)
    exchanges = [row["exchange"] for row in asked]
    if asked:
        # Any checkpoint may hold any example. They go first, so that after a crash the same call still finds work.
        _wipe(database, exchanges, held, Checkpoints(folder).erase() if held else 0)
    return exchanges


def erase(folder: Path, sender: str | None = None) -> Erasure:
    """`hmr erase`: one sender's examples or everyone's, from all runs."""
    if not (folder / STATE_FILE).is_file():
        raise InputError(f"{folder / STATE_FILE} is missing; give a party's folder, such as out/parties/NAME")
    with ExitStack() as stack:
        for owned in (*_local_runs(folder), folder):
            stack.enter_context(files.owning(owned))
        database = stack.enter_context(closing(open_state(folder, create=False)))
        examples, own_name = database.query(_EXAMPLES), PartyStore(database).name
        _check_sender(folder, sender, {row["sender"] for row in examples} - {own_name})
        asked = [row for row in examples if sender in (None, row["sender"])]
        held = [row for row in asked if row["held"] and row["sender"] != own_name]
        checkpoints = Checkpoints(folder).erase() if held or sender is None else 0
        _wipe(database, [row["exchange"] for row in asked], {sender: held} if held or sender else {}, checkpoints)
        return Erasure(len(held), sum(row["learned"] > 0 for row in held), checkpoints)


def _check_sender(folder: Path, sender: str | None, senders: set[str]) -> None:
    if sender is not None and sender not in senders:
        known = (
            f"its senders are {listing(sorted(senders), len(senders))}" if senders else "it has received none at all"
        )
        raise InputError(f"{folder} has never received an example from {sender!r}; {known}")


def _local_runs(folder: Path) -> set[Path]:
    """`hmr run` locks its own folder, two levels above a party's. Links may lead to the party's folder or from it."""
    above = {path.parent.parent.resolve() for path in (folder.absolute(), folder.resolve())}
    return {run for run in above if (run / files.RUN_MARKER).exists()} - {folder.resolve()}
