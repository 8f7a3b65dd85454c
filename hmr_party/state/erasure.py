"""Erasing the examples that a party has received."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from hmr_common.errors import InputError, listing
from hmr_common.storage import files
from hmr_common.storage.database import Database
from hmr_party.state.checkpoints import Checkpoints
from hmr_party.state.database import STATE_FILE, open_state
from hmr_party.state.disclosure_log import DisclosureLog
from hmr_party.state.stores import PartyStore


@dataclass(frozen=True)
class Erased:
    examples: int
    learned: int  # of those, how many a published version has learnt from
    checkpoints: int


def _local_runs(folder: Path) -> set[Path]:
    """`hmr run` locks its own folder, two levels above a party's. Links may lead to the party's folder or from it."""
    above = {path.parent.parent.resolve() for path in (folder.absolute(), folder.resolve())}
    return {run for run in above if (run / files.RUN_MARKER).exists()} - {folder.resolve()}


def _erase(database: Database, folder: Path, sender: str | None) -> Erased:
    statement = "SELECT exchange, sender, learned, content NOT NULL AS held FROM examples WHERE sender != ?"
    received = database.query(statement, PartyStore(database).name)
    senders = sorted({row["sender"] for row in received})
    if sender is not None and sender not in senders:
        known = f"its senders are {listing(senders, len(senders))}" if senders else "it has received none at all"
        raise InputError(f"{folder} has never received an example from {sender!r}; {known}")
    held = [row for row in received if row["held"] and sender in (None, row["sender"])]
    # Any checkpoint may hold any example. They go first, so that after a crash the same command still finds work.
    checkpoints = Checkpoints(folder).erase() if held or sender is None else 0
    with database.transaction():
        database.query("UPDATE examples SET content = NULL WHERE sender = coalesce(?, sender)", sender)
        if held or sender is not None:
            receipt = {"sender": sender, "exchanges": [row["exchange"] for row in held], "checkpoints": checkpoints}
            DisclosureLog(database).add("erased", "", examples=len(held), **receipt)
    database.scrub()
    return Erased(len(held), sum(row["learned"] > 0 for row in held), checkpoints)


def erase(folder: Path, sender: str | None = None) -> Erased:
    """Erase one sender's examples or everyone's, from all runs.

    Examples live in the database, and a checkpoint of a user's model may hold copies. Nothing else caches them.
    """
    if not (folder / STATE_FILE).is_file():
        raise InputError(f"{folder / STATE_FILE} is missing; give a party's folder, such as out/parties/NAME")
    with ExitStack() as stack:
        for owned in (*_local_runs(folder), folder):
            stack.enter_context(files.owning(owned))
        database = stack.enter_context(closing(open_state(folder, create=False)))
        return _erase(database, folder, sender)


def erase_in_update(database: Database, folder: Path, departed: Sequence[str], withdrawn: Sequence[str]) -> list[str]:
    """Erase those senders' examples and those exchanges, from all runs. Returns each one that the party ever had."""
    examples = database.query("SELECT exchange, sender, content NOT NULL AS held FROM examples")
    asked = [row for row in examples if row["sender"] in departed or row["exchange"] in withdrawn]
    held = [row for row in asked if row["held"]]
    checkpoints = Checkpoints(folder).erase() if held else 0
    with database.transaction():
        for sender in sorted({row["sender"] for row in held}):
            exchanges = [row["exchange"] for row in held if row["sender"] == sender]
            for exchange in exchanges:
                database.query("UPDATE examples SET content = NULL WHERE exchange = ?", exchange)
            receipt = {"sender": sender, "exchanges": exchanges, "checkpoints": checkpoints}
            DisclosureLog(database).add("erased", "", examples=len(exchanges), **receipt)
    if asked:  # even if none was held: a crash may have come between the commit and this
        database.scrub()
    return [row["exchange"] for row in asked]
