"""The operator's side of the review queue. It works while the party runs."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hmr_common import logs
from hmr_common.errors import InputError
from hmr_party.state.database import open_state

_IS_DECLINED = "SELECT 1 FROM reviews WHERE id = ? AND decision = 'declined'"


def review(folder: Path, approve: Sequence[int] = (), decline: Sequence[int] = ()) -> list[dict[str, Any]]:
    """Record the decisions, and return the rows that still wait."""
    database = open_state(folder, create=False)
    try:
        if both := set(approve) & set(decline):
            raise InputError(f"row {min(both)} of the queue cannot be both approved and declined")
        with database.transaction():
            for decision, numbers in (("approved", approve), ("declined", decline)):
                for number in numbers:
                    if decision == "approved" and database.query(_IS_DECLINED, number):
                        raise InputError(f"entry {number} of the queue was declined, and a decline is for good")
                    statement = "UPDATE reviews SET decision = ?, time = ? WHERE id = ? RETURNING id"
                    if not database.query(statement, decision, logs.now(), number):
                        raise InputError(f"the queue has no entry {number}")
        waiting = database.query("SELECT id, source, label, receivers, time FROM reviews WHERE decision = 'waiting'")
        return [dict(row) | {"receivers": json.loads(row["receivers"])} for row in waiting]
    finally:
        database.close()
