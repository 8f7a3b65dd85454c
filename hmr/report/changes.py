"""What an update or a new run changed, for result.json and in words."""

from hmr.report.records import Changes, RunResult
from hmr_common.errors import listing
from hmr_common.schema import Schema
from hmr_party.state.shared import Shared

_ERASED = (
    "Examples that were withdrawn or whose sender left are erased; the scheduler's folder has the receipts. "
    "Earlier versions of the model still hold what was learned from them, and a party that left keeps what it received."
)


def of_update(shared: Shared, schema: Schema) -> Changes | None:
    changes = shared.status.changes
    if not changes:
        return None
    before = shared.earlier_classes or schema.classes
    return Changes(
        spent_before=changes.spent_before,
        joined=list(changes.joined),
        departed=list(changes.departed),
        retrained=list(changes.retrained),
        withdrawn=changes.withdrawn,
        new_classes=[label for label in schema.classes if label not in before],
        dropped_classes=[label for label in before if label not in schema.classes],
    )


def in_words(result: RunResult) -> list[str]:
    if result.dropped:
        return [f"Left with this new run: {listing(result.dropped, 20)}.", _ERASED]
    changes = result.changes
    if not changes:
        return []
    lists = {
        "Joined": changes.joined,
        "Left": changes.departed,
        "Trained again": changes.retrained,
        "New classes": changes.new_classes,
        "Classes that are gone": changes.dropped_classes,
    }
    lines = [f"This update made version {result.version} of the model. Earlier ones are in the folder versions."]
    lines += [f"{heading}: {listing(names, 20)}." for heading, names in lists.items() if names]
    if changes.withdrawn:
        lines.append(f"{changes.withdrawn} example(s) were withdrawn, since their rows are gone or may not leave.")
    if changes.departed or changes.withdrawn:
        lines.append(_ERASED)
    if not result.examples_sent:
        return lines
    new = result.examples_in_this_run
    total = f"In all, {result.examples_sent} examples have been sent, counting those of parties that have left"
    return [*lines, f"{total}: {changes.spent_before} before this update and {new} in it."]
