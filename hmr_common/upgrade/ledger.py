"""The scheduler's database. Each run's state is rewritten; grants, deliveries and log heads stay as they are."""

import json
from itertools import groupby

from hmr_common.formats import Fields
from hmr_common.storage.database import Database
from hmr_common.upgrade.settings import without_summaries

# For each group of format 3, the fields that it takes from a run of format 2. A field that is renamed is "old:new".
_GROUPS = {
    "task": "number awaited reports task_versions:versions granted",
    "rounds": "totals",
    "attendance": "absent returned expected",
    "account": "spent lost spent_before:before",
    "start": "disagreements",
    "opening": "introduced",
    "exchange": "proposers batch_sender epoch dry searches repairs gains settled marked",
    "ending": "stop_reason refinishes",
    "lineage": "earlier_models follows joined left_now:left retrained withdrawn withdrawn_before",
}
_UNGROUPED = ("id", "settings", "parties", "rows", "versions", "failure")
_FIRST_RELEASES = "1.0.0"  # they did not state theirs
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


def _grouped(run: Fields) -> Fields:
    """Formats 1 and 2 have all of a run's fields side by side."""
    stage = run["stage"]
    grouped: Fields = {name: run[name] for name in _UNGROUPED} | {"phase": _phase(run)}
    for group, names in _GROUPS.items():
        pairs = [(name.split(":")[0], name.split(":")[-1]) for name in names.split()]
        grouped[group] = {new: run[old] for old, new in pairs if old in run}  # format 1 lacks some
    grouped["task"]["kind"] = None if stage in ("join", "done") else stage
    # Format 2 listed each round of a task, and `collect`, on the agenda.
    distinct = [kind for kind, _ in groupby([stage, *run["agenda"]])]
    grouped["opening"]["agenda"] = [kind for kind in distinct[1:] if kind != "collect"]
    return grouped


def _current_run(run: Fields, found: int) -> Fields:
    run = _grouped(run) if found < 3 else run
    settings, task, opening, exchange = run["settings"], run["task"], run["opening"], run["exchange"]
    exchange["idle"], exchange["expected_gain"] = exchange.pop("dry"), exchange.pop("promise", None)
    # Heads, gates that read summaries and gates that learned the examples themselves all give way to new gates.
    has_gates = settings["strategy"] == "tuned" and not settings.get("private")
    needs_new_gates = has_gates and (found < 4 or settings["summaries"])
    opening["is_planned"] = run["phase"] not in ("join", "start") and not needs_new_gates
    if needs_new_gates:
        opening["agenda"] = []
        if task["kind"] in (*_OPENING, "appraise", "learn", "judge", "adopt", "settle"):
            run |= {"phase": "opening", "task": {"number": task["number"], "versions": task["versions"]}, "rounds": {}}
    return run | {"settings": without_summaries(settings)}


def _lodge_the_grants(ledger: Database) -> None:
    """In format 1, parties lodged their logs' heads and no totals. So each grant counts as a row."""
    for party, entries, head in ledger.query("SELECT party, max(entries), hash FROM heads GROUP BY party"):
        spending = ledger.get(f"spending/{party}", {"head": {"entries": 0}, "rows": 0})
        if entries > spending["head"]["entries"]:
            ((grants,),) = ledger.query("SELECT count(*) FROM grants WHERE sender = ?", party)
            lodged = {"head": {"entries": entries, "hash": head}, "rows": max(spending["rows"], grants)}
            ledger.put(f"spending/{party}", spending | lodged)


def database(ledger: Database, found: int) -> None:
    for name, text in ledger.query("SELECT id, state FROM runs"):
        state = {"release": _FIRST_RELEASES} | json.loads(text)
        state["run"] = _current_run(state["run"], found)
        for member in state["members"].values():
            member.setdefault("release", _FIRST_RELEASES)
        ledger.query("UPDATE runs SET state = ? WHERE id = ?", json.dumps(state), name)
    _lodge_the_grants(ledger)
