"""Which run a scheduler starts with: the last one resumed, an update that follows it, or a new one.

An update is a run like any other, which starts with the budget that was spent so far.
"""

import secrets
from collections.abc import Sequence

from hmr_common.errors import InputError
from hmr_common.protocol.run_settings import RunSettings
from hmr_common.settings import changes
from hmr_server.core import resuming
from hmr_server.core.run import Account, Lineage, OpenTask, Run

_MAY_CHANGE = {"budget", "appraise", "deadline", "start_deadline"}


def fresh(settings: RunSettings, parties: Sequence[str]) -> Run:
    return Run(id=secrets.token_hex(8), settings=settings, parties=list(parties), task=OpenTask(awaited=list(parties)))


def first_run(
    before: Run | None, settings: RunSettings, parties: list[str], new_run: bool = False, update: bool = False
) -> Run:
    """`before` is the ledger's last run. It is returned itself if it goes on."""
    if update:
        _check_update(before, settings)
    if before is None:
        return fresh(settings, parties)
    has_past = bool(before.versions or before.lineage.follows)
    if new_run:
        return _after(before, settings, parties, is_afresh=has_past or before.lineage.is_afresh)
    if update and has_past and (before.is_done or parties != before.parties):
        return _update_of(before, settings, parties)
    if has_past or (before.settings, before.parties) == (settings, parties):
        _check_resumable(before, settings, parties)
        resuming.resume(before, settings)
        return before
    run = _after(before, settings, parties, before.lineage.is_afresh)
    resuming.count_lost(run, before.account.lost)
    return run


def started_over(before: Run, spent: int) -> Run:
    """Too much of a run is lost to go on with it. A new one takes its place, with what is left of the budget."""
    run = fresh(before.settings, before.parties)
    run.lineage = before.lineage.model_copy(update={"retrained": []}, deep=True)
    if before.lineage.follows:  # its parties may hold examples of it, and bases that they have made for it
        run.lineage.follows.insert(0, before.id)
        granted = min(before.account.spent - before.account.lost, spent)
        run.account = Account(spent=granted, before=granted)
    resuming.count_lost(run, spent)
    return run


def _check_update(before: Run | None, settings: RunSettings) -> None:
    if settings.private:
        raise InputError("a private run has nothing to go on from. Use --new-run, which spends epsilon again")
    if before is None:
        raise InputError("--update goes on from an earlier run, and this folder has none; check the folder")
    if before.lineage.is_afresh and not before.opening.introduced:
        raise InputError(
            "the last run was begun with --new-run and has made no model, so --update has nothing to go on from. "
            "Finish that run without --update first"
        )


def _check_settings(run: Run, settings: RunSettings, action: str) -> None:
    free = _MAY_CHANGE | ({"joint"} if action == "update" else set())  # an update trains any joint model afresh
    changed = changes(run.settings.model_dump(exclude=free), settings.model_dump(exclude=free))
    if settings.budget < min(run.account.spent, run.settings.budget) and (settings.budget or not settings.joint):
        changed.append(f"budget is now {settings.budget}, below the {run.account.spent} already spent")
    if changed:
        raise InputError(f"cannot {action} the run: {'; '.join(changed)}. Undo that, or pass --new-run")


def _check_resumable(run: Run, settings: RunSettings, parties: list[str]) -> None:
    _check_settings(run, settings, "resume")
    if changed := changes({"the list of parties": run.parties}, {"the list of parties": parties}):
        remedy = "pass --new-run" if settings.private else "go on with --update, or start afresh with --new-run"
        raise InputError(f"cannot resume the run: {changed[0]}. Undo that, or {remedy}")


def _after(before: Run, settings: RunSettings, parties: list[str], is_afresh: bool = False) -> Run:
    run = fresh(settings, parties)
    members = [*before.parties, *(() if before.opening.introduced else before.lineage.left)]
    run.lineage = Lineage(
        earlier_models=before.lineage.earlier_models + before.opening.introduced,
        is_afresh=is_afresh,
        left=[party for party in members if is_afresh and party not in parties],
    )
    return run


def _update_of(before: Run, settings: RunSettings, parties: list[str]) -> Run:
    _check_settings(before, settings, "update")
    run, earlier, spent = _after(before, settings, parties), before.lineage, before.account.spent
    run.account = Account(spent=spent, before=spent)
    run.exchange.marked = spent, spent
    members, withdrawn_before = before.parties, len(earlier.withdrawn)
    if earlier.follows and not before.opening.introduced:
        # An update that made no model is no point to compare with, so what came before it counts.
        members = [party for party in (*before.parties, *earlier.left) if party not in earlier.joined]
        withdrawn_before = earlier.withdrawn_before
    run.lineage = Lineage(
        earlier_models=run.lineage.earlier_models,
        follows=[before.id, *earlier.follows],
        joined=[party for party in parties if party not in members],
        left=[party for party in members if party not in parties],
        withdrawn=list(earlier.withdrawn),
        withdrawn_before=withdrawn_before,
    )
    return run
