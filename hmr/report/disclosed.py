"""What left the parties, in this run and in all runs, as their tallies report it from their logs."""

from typing import Any

from hmr_common.graphs.runtime import Parts
from hmr_common.model.parts import Published
from hmr_common.protocol.disclosures.catalogue import described
from hmr_common.protocol.disclosures.wording import guarantee
from hmr_common.protocol.messages import Status, Tally

Figures = dict[str, Any]


def of_party(tally: Tally | None, model: Published | None, parts: Parts) -> Figures:
    """The sizes are those of its final model."""
    published = None
    if model:
        gate = [model.manifest.gate, model.gate.trees] if model.gate else []
        published = {
            "models": tally.bases or None if tally else None,
            "model_bytes": len(parts[model.manifest.base]),
            "gates": tally.gates or None if tally else None,
            "gate_bytes": sum(len(parts[part]) for part in gate if part),
        }
    return {"rows_sent_all_runs": tally.rows_sent_all_runs if tally else None, "published": published}


def of_run(status: Status, tallies: dict[str, Tally]) -> Figures:
    """The total is None unless every party gave its own."""
    names = [member.name for member in status.members]
    totals = [tallies[name].rows_sent_all_runs if name in tallies else None for name in names]
    left = {name: tallies[name].left if name in tallies else () for name in names}
    return {
        "rows_disclosed_all_runs": None if None in totals else sum(filter(None, totals)),
        "left": [
            {"kind": kind.key, "name": kind.name, "what": kind.what, "to": kind.to}
            | {"parties": [name for name in names if kind.key in left[name]]}
            for kind in described(key for keys in left.values() for key in keys)
        ],
        # A party that logs every kind starts with this one.
        "left_incomplete": [name for name in names if "contact" not in left[name]],
    }


def in_words(result: Figures) -> str:
    """The rows and the examples are both of this run, so that they can be compared."""
    rows, spent, budget = result["rows_disclosed"], result["examples_sent"], result["budget"]
    examples = examples_in_this_run(result)
    if not spent and not rows:
        return "Disclosed: no row."
    if examples == spent:
        return f"Disclosed: {rows:,} rows, in {spent} examples of a budget of {budget}."
    if not budget:
        return f"Disclosed in this update: no row. Before it, {spent} examples were sent."
    return (
        f"Disclosed in this update: {rows:,} rows, in {examples} examples. "
        f"With those sent before it, {spent} of the budget of {budget} are spent."
    )


def besides_rows(result: Figures) -> str:
    """The larger things that left, so that "no row" is never read as "nothing"."""
    names = {
        "release": "noised class statistics",
        "model": "models",
        "gate": "gates",
        "summary": "class summaries",
        "shares": "masked sums",
        "sums": "sums over check rows",
    }
    left = {kind["kind"] for kind in result["left"]}
    return ", ".join(name for key, name in names.items() if key in left)


def examples_in_this_run(result: Figures) -> int:
    before = result["changes"]["spent_before"] if result.get("changes") else 0
    return int(result["examples_sent"] - before)


def privacy(result: Figures) -> str:
    """A private run's guarantee, in words."""
    spent = [(party["run_epsilon"], party["run_delta"]) for party in result["parties"]]
    noised = "Row counts and accuracies are" if result["measured_on"] == "held_back" else "Row counts are"
    test = " The test file is not covered, and its figures are exact." if result["measured_on"] == "test" else ""
    return f"{guarantee(spent)} No row left. {noised} noised.{test}"


def spending(party: Figures) -> tuple[str, ...]:
    """A party's epsilon and delta in this private run, and its epsilon over all runs."""
    values = party["run_epsilon"], party["run_delta"], party.get("epsilon")
    return tuple("?" if value is None else f"{value:g}" for value in values)


def over_all_runs(result: Figures) -> str:
    """The rows that have ever left these parties, in words."""
    if (total := result["rows_disclosed_all_runs"]) is not None:
        return f"{total:,}"
    known = sum(party["rows_sent_all_runs"] or party.get("rows_sent", 0) for party in result["parties"])
    return f"at least {known:,}"
