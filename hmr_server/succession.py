"""Which run a scheduler starts with: the last one resumed, an update that follows it, or a new one."""

import secrets
from collections.abc import Sequence

from hmr_common.errors import InputError
from hmr_common.settings import RunSettings, changes
from hmr_server import algorithm
from hmr_server.ledger import State
from hmr_server.run import Run

_MAY_CHANGE = {"budget", "deadline", "start_deadline"}
# What a run that starts over keeps, so that an update still erases and counts what it must.
_LINEAGE = {"earlier_models", "joined", "departed", "left_now", "withdrawn", "withdrawn_before"}


def _fresh(settings: RunSettings, parties: Sequence[str]) -> Run:
    return Run(id=secrets.token_hex(8), settings=settings, parties=list(parties), awaited=list(parties))


def _models_after(run: Run) -> int:
    return run.earlier_models + run.introduced


def _check_settings(run: Run, settings: RunSettings, action: str) -> None:
    changed = changes(run.settings.model_dump(exclude=_MAY_CHANGE), settings.model_dump(exclude=_MAY_CHANGE))
    if settings.budget < min(run.spent, run.settings.budget):
        changed.append(f"budget is now {settings.budget}, below the {run.spent} already spent")
    if changed:
        raise InputError(f"cannot {action} the run: {'; '.join(changed)}. Undo that, or pass --new-run")


def _resume(run: Run, settings: RunSettings, parties: list[str]) -> None:
    _check_settings(run, settings, "resume")
    if changed := changes({"the list of parties": run.parties}, {"the list of parties": parties}):
        remedy = "pass --new-run" if settings.private else "go on with --update, or start afresh with --new-run"
        raise InputError(f"cannot resume the run: {changed[0]}. Undo that, or {remedy}")
    if run.stop_reason and (settings.budget > run.settings.budget or run.stop_reason == "absence"):
        algorithm.reopen(run)
    if settings.budget > run.settings.budget:  # every site's operator has to start a party again
        run.expected = run.present
    run.settings, run.failure = settings, ""


def _following(before: Run, settings: RunSettings, parties: list[str]) -> Run:
    _check_settings(before, settings, "update")
    run = _fresh(settings, parties)
    run.follows, run.earlier_models = [before.id, *before.follows], _models_after(before)
    run.spent = run.spent_before = before.spent
    run.marked = before.spent, before.spent
    # An update that made no model is no point to compare with, so the members before it count.
    is_void = bool(before.follows) and not before.introduced
    members = [party for party in (*before.parties, *before.left_now) if party not in before.joined]
    members = members if is_void else before.parties
    run.joined = [party for party in parties if party not in members]
    run.departed = [party for party in (*before.departed, *before.parties) if party not in parties]
    run.left_now = [party for party in members if party not in parties]
    run.withdrawn = list(before.withdrawn)
    run.withdrawn_before = before.withdrawn_before if is_void else len(before.withdrawn)
    return run


def first_state(
    earlier: State | None, settings: RunSettings, parties: list[str], new_run: bool = False, update: bool = False
) -> State:
    if update and new_run:
        raise InputError("--update goes on from the last run and --new-run starts afresh; give one of them")
    if update and settings.private:
        raise InputError("a private run has nothing to go on from. Use --new-run, which spends epsilon again")
    run = _fresh(settings, parties)
    if earlier is None and update:
        raise InputError("--update goes on from an earlier run, and this folder has none; check the folder")
    if earlier is None:
        return State(run=run)
    before = earlier.run
    run.earlier_models = _models_after(before)
    if new_run:
        return State(run=run)
    has_past = bool(before.versions or before.follows)
    if update and has_past and (before.stage == "done" or parties != before.parties):
        return State(run=_following(before, settings, parties))
    if has_past or (before.settings, before.parties) == (settings, parties):
        _resume(before, settings, parties)
        return earlier
    algorithm.count_lost(run, before.lost)
    return State(run=run)


def started_over(before: Run, spent: int) -> Run:
    """Too much of a run is lost to go on with it. A new one takes its place, with what is left of the budget."""
    run = _fresh(before.settings, before.parties).model_copy(update=before.model_dump(include=_LINEAGE))
    if before.follows:  # its parties may hold examples of it, and bases that they have made for it
        run.follows = [before.id, *before.follows]
        run.spent = run.spent_before = min(before.spent - before.lost, spent)
    algorithm.count_lost(run, spent)
    return run
