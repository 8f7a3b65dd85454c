"""Erasing the examples that a party has received."""

from dataclasses import dataclass
from pathlib import Path

from hmr_common import files
from hmr_party.state.checkpoints import Checkpoints
from hmr_party.state.database import open_state
from hmr_party.state.disclosure_log import DisclosureLog
from hmr_party.state.stores import PartyStore


@dataclass(frozen=True)
class Erased:
    examples: int
    learned: int  # of those, how many a published version has learnt from
    checkpoints: int


def erase(folder: Path) -> Erased:
    """Examples live in the database, and a checkpoint of a user's model may hold copies. Nothing else caches them."""
    database = open_state(folder, create=False)
    with files.owning(folder):
        statement = "SELECT count(*), total(learned > 0) FROM examples WHERE content NOT NULL AND sender != ?"
        ((count, learned),) = database.query(statement, PartyStore(database).name)
        checkpoints = Checkpoints(folder).erase()
        with database.transaction():
            database.query("UPDATE examples SET content = NULL")
            if count:
                DisclosureLog(database).add("erased", "", examples=count)
        database.scrub()
    database.close()
    return Erased(count, int(learned), checkpoints)
