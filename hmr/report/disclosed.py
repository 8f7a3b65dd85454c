"""What left the parties, in this run and in all runs, as their tallies report it from their logs."""

from hmr.predict.json_form import ABSENT
from hmr.report.records import Disclosed, PartyResult, PublishedModel, RunResult
from hmr_common.graphs.runtime import Parts
from hmr_common.model.parts import Published
from hmr_common.protocol.disclosures.catalogue import described
from hmr_common.protocol.disclosures.wording import guarantee
from hmr_common.protocol.messages import Tally
from hmr_party.state.shared import Shared


def published(model: Published, tally: Tally | None, parts: Parts) -> PublishedModel:
    gate = [model.manifest.gate, model.gate.trees] if model.gate else []
    return PublishedModel(
        models=tally.bases if tally and tally.bases else None,
        model_bytes=len(parts[model.manifest.base]),
        gates=tally.gates if tally and tally.gates else None,
        gate_bytes=sum(len(parts[part]) for part in gate if part),
    )


def rows_in_all_runs(shared: Shared) -> int | None:
    """None unless every party gave its own total."""
    total = 0
    for member in shared.status.members:
        tally = shared.tallies.get(member.name)
        if tally is None or tally.rows_sent_all_runs is None:
            return None
        total += tally.rows_sent_all_runs
    return total


def _kinds_by_party(shared: Shared) -> dict[str, tuple[str, ...]]:
    names = [member.name for member in shared.status.members]
    return {name: shared.tallies[name].left if name in shared.tallies else () for name in names}


def kinds_that_left(shared: Shared) -> list[Disclosed]:
    left = _kinds_by_party(shared)
    return [
        Disclosed(
            kind=kind.key,
            name=kind.name,
            what=kind.what,
            to=kind.to,
            parties=[name for name, keys in left.items() if kind.key in keys],
        )
        for kind in described(key for keys in left.values() for key in keys)
    ]


def with_incomplete_logs(shared: Shared) -> list[str]:
    """The parties whose list of kinds is not whole. A party that logs every kind starts with "contact"."""
    return [name for name, keys in _kinds_by_party(shared).items() if "contact" not in keys]


def in_words(result: RunResult) -> str:
    """The rows and the examples are both of this run, so that they can be compared."""
    rows, spent, budget = result.rows_disclosed, result.examples_sent, result.budget
    examples = result.examples_in_this_run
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


def besides_rows(result: RunResult) -> str:
    """The larger things that left, so that "no row" is never read as "nothing"."""
    names = {
        "release": "noised class statistics",
        "model": "models",
        "gate": "gates",
        "summary": "class summaries",
        "shares": "masked sums",
        "sums": "sums that weigh the models",
    }
    left = {kind.kind for kind in result.left}
    return ", ".join(name for key, name in names.items() if key in left)


def privacy(result: RunResult) -> str:
    """A private run's guarantee, in words."""
    spent = [
        (party.run_epsilon, party.run_delta)
        for party in result.parties
        if party.run_epsilon is not ABSENT and party.run_delta is not ABSENT
    ]
    noised = "Row counts and accuracies are" if result.measured_on == "held_back" else "Row counts are"
    test = " The test file is not covered, and its figures are exact." if result.measured_on == "test" else ""
    return f"{guarantee(spent)} No row left. {noised} noised.{test}"


def spending(party: PartyResult) -> tuple[str, ...]:
    """A party's epsilon and delta in this private run, and its epsilon over all runs."""
    values = party.run_epsilon, party.run_delta, party.epsilon
    return tuple("?" if value is None or value is ABSENT else f"{value:g}" for value in values)


def over_all_runs(result: RunResult) -> str:
    """The rows that have ever left these parties, in words."""
    if (total := result.rows_disclosed_all_runs) is not None:
        return f"{total:,}"
    known = sum(party.rows_sent_all_runs or party.rows_sent or 0 for party in result.parties)
    return f"at least {known:,}"
