"""Taking a run back to work: with a larger budget, with a late model, or after a ledger was restored."""

from hmr_common.protocol.messages import Progress
from hmr_common.protocol.run_settings import RunSettings
from hmr_common.protocol.tasks import Phase, TaskKind
from hmr_server.core import exchange, opening, steps
from hmr_server.core.run import Ending, Run

_HIGHEST_CLAIM = 1_000_000  # of a party's last model, so that a wrong claim cannot use up the numbers


def resume(run: Run, settings: RunSettings) -> None:
    """The same command again, perhaps with a larger budget."""
    is_now_given = run.settings.appraise and not settings.appraise and settings.budget > run.account.spent
    is_raised = settings.budget > run.settings.budget or is_now_given
    if run.ending.stop_reason and (is_raised or run.ending.stop_reason == "absence"):
        reopen(run)
    if is_raised:  # every site's operator has to start a party again
        run.attendance.expected = run.present
    run.settings = settings
    run.failure = ""


def reopen(run: Run) -> None:
    """Carry on with a run that had ended or was about to."""
    had_finished = run.task.kind is not TaskKind.FINISH
    _back_to_the_exchange(run)
    run.exchange.gains, run.exchange.expected_gain = [], None
    if had_finished:
        run.attendance.absent = []
        _all_catch_up(run)


def reopen_for_late_model(run: Run, party: str) -> None:
    """If the final model lacks the party's latest version, as after its recovery."""
    has_finished = run.is_done or run.task.kind is TaskKind.COLLECT
    if has_finished and run.versions.get(party) not in run.task.versions:
        reopen(run)


def pass_written_models(run: Run, last_model: int) -> None:
    """A restored ledger may not know of a model that a party has written. The next gets a higher number."""
    if run.phase not in (Phase.ENDING, Phase.DONE):
        run.lineage.earlier_models = max(run.lineage.earlier_models, min(last_model, _HIGHEST_CLAIM))


def absorb(run: Run, seen: Progress) -> int | None:
    """Count what a party saw, and the ledger lost, as spent. If the run must start over, returns what is spent."""
    if seen.run == run.id:
        count_lost(run, seen.spent)
    if seen.run != run.id or not opening.is_over(run):
        # Even a run that has yet to begin gets a new id, since the parties may have been through it and moved on.
        # The party's run may have come after the current one, or before it, as when the party was restored too.
        return max(seen.spent, run.account.spent)
    run.task.number = max(run.task.number, seen.task)  # so that no task's number is used twice
    run.exchange.settled = False
    _back_to_the_exchange(run)
    _all_catch_up(run)
    return None


def count_lost(run: Run, spent: int) -> None:
    """A party has seen that much of the budget spent."""
    run.account.lost += max(spent - run.account.spent, 0)
    run.account.spent = max(spent, run.account.spent)


def halt(run: Run, reason: str) -> None:
    """Nothing is assigned until the run is resumed."""
    run.failure = reason


def _back_to_the_exchange(run: Run) -> None:
    if run.phase in (Phase.ENDING, Phase.DONE):  # its model may be in use, so the next one gets a number of its own
        run.lineage.earlier_models += 1
    run.phase = Phase.EXCHANGE
    run.opening.agenda = []
    run.ending = Ending()
    exchange.new_epoch(run)


def _all_catch_up(run: Run) -> None:
    """In a run with no exchange nobody has anything to learn, and the task closes at once."""
    run.exchange.learners = list(run.parties) if run.settings.outline.exchange else []
    steps.assign(run, TaskKind.LEARN)
