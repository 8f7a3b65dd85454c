"""What an update or a new run changed, for result.json and in words."""

from typing import Any

from hmr.report.disclosed import examples_in_this_run
from hmr_common.errors import listing
from hmr_common.schema import Schema
from hmr_party.state.shared import Shared

Figures = dict[str, Any]
_ERASED = (
    "Examples that were withdrawn or whose sender left are erased; the scheduler's folder has the receipts. "
    "Earlier versions of the model still hold what was learned from them, and a party that left keeps what it received."
)


def of_run(shared: Shared, schema: Schema) -> Figures:
    status, before = shared.status, shared.earlier_classes or schema.classes
    classes = {
        "new_classes": [label for label in schema.classes if label not in before],
        "dropped_classes": [label for label in before if label not in schema.classes],
    }
    changes = status.changes and status.changes.model_dump() | classes
    return {"version": status.earlier_models + 1, "changes": changes, "dropped": list(status.dropped)}


def in_words(result: Figures) -> list[str]:
    if dropped := result.get("dropped"):
        return [f"Left with this new run: {listing(dropped, 20)}.", _ERASED]
    if not (changes := result.get("changes")):
        return []
    lists = {
        "joined": "Joined",
        "departed": "Left",
        "retrained": "Trained again",
        "new_classes": "New classes",
        "dropped_classes": "Classes that are gone",
    }
    lines = [f"This update made version {result['version']} of the model. Earlier ones are in the folder versions."]
    lines += [f"{name}: {listing(changes[key], 20)}." for key, name in lists.items() if changes[key]]
    if changes["withdrawn"]:
        lines.append(f"{changes['withdrawn']} example(s) were withdrawn, since their rows are gone or may not leave.")
    if changes["departed"] or changes["withdrawn"]:
        lines.append(_ERASED)
    if not result["examples_sent"]:
        return lines
    new = examples_in_this_run(result)
    total = f"In all, {result['examples_sent']} examples have been sent, counting those of parties that have left"
    return [*lines, f"{total}: {changes['spent_before']} before this update and {new} in it."]
