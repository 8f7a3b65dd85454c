"""An audit as text, CSV and JSON."""

import sys
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from hmr.audit.records import Audit, PartyRecord
from hmr.cli import console, leaving
from hmr_common.protocol.disclosures.catalogue import CLIENTS, RECEIVERS, described
from hmr_common.storage.safe_csv import write_rows
from hmr_party.state.entries import (
    Contributed,
    Entry,
    Erased,
    Noised,
    NoisedGradient,
    Received,
    Recovered,
    Repaired,
    RowsInModel,
    Sent,
    Settled,
    Summarised,
    Told,
    VersionPublished,
    kinds_left,
    privacy_spent,
    rows_left,
)

_FORGOTTEN = "parties that its restored log cannot name"
_CSV_COLUMNS = ("party", "number", "time", "run", "kind", "source", "y", "receivers", "sender", "exchange", "margin")


def _in_words(entry: Entry) -> str:
    match entry:
        case Sent():
            to = ", ".join(entry.receivers)
            return f"row {entry.source} ({entry.y}) to {to}, margin {entry.margin}, grant {entry.exchange[:8]}"
        case Received():
            return f"an example from {entry.sender}, grant {entry.exchange[:8]}"
        case VersionPublished():
            what = "stand-in" if entry.stand_in else "model"
            return f"{what} version {entry.version} ({entry.manifest[:8]}), {len(entry.learned)} new example(s)"
        case Told():
            return "; ".join(f"{kind.name} to {to}" for to, kind in _left([entry]))
        case Summarised():
            noise = f"epsilon {entry.epsilon}, delta {entry.delta}" if entry.epsilon else "no noise"
            return f"{entry.classes} classes in {entry.numbers} numbers, {noise}"
        case Noised():
            noise = f"epsilon {entry.epsilon}, delta {entry.delta}"
            return f"a private run's noised statistics of {entry.classes} classes, {noise}"
        case Contributed():
            return f"masked sums over about {entry.rows:,} rows or more, in totals of {', '.join(entry.parties)}"
        case NoisedGradient():
            return f"round {entry.round + 1}, with noise {entry.noise:.4g} for a sensitivity of {entry.sensitivity:.4g}"
        case RowsInModel():
            return f"{len(entry.rows)} rows, to every party"
        case Recovered():
            lost = f"{entry.lost_rows} row(s) and epsilon {entry.lost_epsilon:g}"
            return f"the log was lost after entry {entry.after}; {lost} count as spent"
        case Erased():
            whose = f" from {entry.sender}" if entry.sender else ""
            checkpoints = f", and {entry.checkpoints} checkpoint(s)" if entry.checkpoints else ""
            return f"{entry.examples} received example(s){whose}{checkpoints}"
        case Settled():
            now = f"is now row {', '.join(entry.found)}" if entry.found else "is no longer in the data"
            return f"a person said that declined entry {entry.entry}, once {entry.was}, {now}"
        case Repaired():
            return "its own model, on its own rows; nothing was sent"
    return ""


def _receivers(entry: Entry) -> tuple[str, ...]:
    return entry.receivers if isinstance(entry, Sent | Told) else ()


def _left(entries: list[Entry]) -> list[leaving.Line]:
    """Each kind that those entries show to have left, with the names of who got it where they give them."""
    lines = []
    for kind in described(kinds_left(entries)):
        to = kind.to
        if to in (RECEIVERS, CLIENTS):
            carrying = (entry for entry in entries if kind.key in kinds_left([entry]))
            names = {name for entry in carrying for name in _receivers(entry) or [_FORGOTTEN]}
            to = ", ".join(sorted(names))
        lines.append((to, kind))
    return lines


def _party_json(party: PartyRecord, latest: str) -> dict[str, Any]:
    runs = [
        {
            "run": run,
            "rows_disclosed": party.rows_in(run),
            "left": [{"kind": kind.key, "name": kind.name, "what": kind.what, "to": to} for to, kind in _left(entries)],
            "left_complete": run not in party.partly_logged,
        }
        for run, entries in party.runs.items()
    ]
    counts = {"rows_disclosed": party.rows_disclosed, "rows_disclosed_latest_run": party.rows_in(latest)}
    spent = dict(zip(("epsilon", "delta"), privacy_spent(party.entries), strict=True))
    stored = [entry.as_stored() for entry in party.entries]
    return {"name": party.name, **counts, **spent, "runs": runs, "entries": stored}


def as_json(found: Audit) -> None:
    latest = found.latest_run
    parties = [_party_json(party, latest) for party in found.parties]
    verdict = {"ok": not found.faults, "reconciled": found.reconciled, "faults": found.faults}
    totals = {key: sum(party[key] for party in parties) for key in ("rows_disclosed", "rows_disclosed_latest_run")}
    console.say_json({"format": 1, **verdict, "unfinished": found.unfinished, **totals, "parties": parties})


def _csv_rows(party: PartyRecord) -> Iterator[list[object]]:
    """The last two cells are running totals of distinct rows."""
    ever: set[tuple[str, str]] = set()
    by_run: dict[str, set[tuple[str, str]]] = {}
    lost = 0
    for entry in party.entries:
        rows, in_run = rows_left([entry]), by_run.setdefault(entry.run, set())
        ever |= rows
        in_run |= rows
        lost += entry.lost_rows if isinstance(entry, Recovered) else 0
        cells = entry.as_stored() | {"party": party.name, "receivers": ", ".join(_receivers(entry))}
        left = "; ".join(kind.name for _, kind in _left([entry]))
        yield [*map(cells.get, _CSV_COLUMNS), _in_words(entry), left, len(in_run), len(ever) + lost]


def as_csv(found: Audit) -> None:
    header = (*_CSV_COLUMNS, "what", "left", "rows_in_run", "rows_in_all_runs")
    write_rows(sys.stdout, [header, *(row for party in found.parties for row in _csv_rows(party))])


def _lines(entries: list[Entry]) -> Iterator[tuple[object, ...]]:
    """A private run's rounds share a line. CSV and JSON have each."""
    for _, alike in groupby(entries, lambda entry: isinstance(entry, NoisedGradient) or -entry.number):
        first, *rest = alike
        number = f"{first.number}-{rest[-1].number}" if rest else first.number
        more = f"; and {len(rest)} more rounds" if rest else ""
        yield number, first.time[:19].replace("T", " "), first.kind, _in_words(first) + more


def _show_party(party: PartyRecord, latest: str) -> None:
    console.say(
        f"{party.name}: {party.rows_disclosed} distinct rows left, {len(party.of_kind(Received))} arrived, "
        f"over all runs; {party.rows_in(latest)} left in the latest run"
    )
    epsilon, delta = privacy_spent(party.entries)
    if epsilon:
        what = "Private runs" if "summary" not in kinds_left(party.entries) else "Private runs and summaries"
        console.say(f"{what} over all runs: epsilon {epsilon:g}, delta {delta:g}")
    console.out.print(console.table(("entry", "time (UTC)", "kind", "what"), _lines(party.entries), left=4), "")


def as_text(found: Audit) -> None:
    latest = found.latest_run
    for party in found.parties:
        _show_party(party, latest)
    leaving.show("Over all runs, this left {}:", {party.name: _left(party.entries) for party in found.parties})
    if partly := [party.name for party in found.parties if party.partly_logged]:
        console.say(f"More left {', '.join(partly)}: an earlier release logged only rows, models and summaries.")
    ever = sum(party.rows_disclosed for party in found.parties)
    lately = sum(party.rows_in(latest) for party in found.parties)
    console.say(f"\nIn all, {ever:,} distinct rows left over all runs, and {lately:,} in the latest run.")
    for text in found.unfinished:
        console.say(f"Unfinished: {text}")
    if not found.faults:
        intact = "The hash chain is intact. No ledger was given to compare."
        console.say("The logs and the ledger agree." if found.reconciled else intact)
