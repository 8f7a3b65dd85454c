"""A run as ledgers of formats 1 and 2 hold it, with all its fields side by side, and how it is grouped.

That is done whenever one is read, and not once when the file is opened. `hmr status` may open a ledger that an earlier
release's scheduler is still writing to.
"""

from itertools import groupby
from typing import Any

Fields = dict[str, Any]

# For each group of format 3, the fields that it takes from a run of format 2. A field that is renamed is "old:new".
_GROUPS = {
    "task": "number awaited reports task_versions:versions granted",
    "rounds": "totals",
    "attendance": "revisions absent returned expected",
    "account": "spent lost spent_before:before",
    "start": "disagreements",
    "opening": "opened_in:revision introduced",
    "exchange": "proposers batch_sender epoch dry searches repairs gains settled marked",
    "ending": "stop_reason refinishes",
    "lineage": "earlier_models follows joined left_now:left retrained withdrawn withdrawn_before",
}
_UNGROUPED = ("id", "settings", "parties", "rows", "versions", "failure")
_OPENING = {"sketch", "summarise", "adapt", "weigh", "mix"}


def _phase(run: Fields) -> str:
    stage: str = run["stage"]
    if stage in ("join", "done"):
        return stage
    if stage in ("agree", "train"):
        return "start"
    if stage == "collect" or (stage == "finish" and run["stop_reason"]):
        return "ending"
    has_more_to_open = bool(set(run["agenda"]) - {"collect"})
    return "opening" if stage in _OPENING or has_more_to_open or not run["introduced"] else "exchange"


def grouped_run(run: Fields) -> Fields:
    if "stage" not in run:
        return run
    stage = run["stage"]
    grouped: Fields = {name: run[name] for name in _UNGROUPED} | {"phase": _phase(run)}
    for group, names in _GROUPS.items():
        pairs = [(name.split(":")[0], name.split(":")[-1]) for name in names.split()]
        grouped[group] = {new: run[old] for old, new in pairs if old in run}  # format 1 lacks some
    grouped["task"]["kind"] = None if stage in ("join", "done") else stage
    # Format 2 listed each round of a task, and `collect`, on the agenda.
    distinct = [kind for kind, _ in groupby([stage, *run["agenda"]])]
    grouped["opening"]["agenda"] = [kind for kind in distinct[1:] if kind != "collect"]
    # It did not record whose sums a total holds. If this guess is wrong, the rounds begin again.
    present = [party for party in run["parties"] if party not in run["absent"]]
    for total in run.get("totals", ()):
        total["contributors"] = present
    return grouped
