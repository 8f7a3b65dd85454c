"""Whether a party has seen the scheduler get further than its ledger records, and making up for that."""

from hmr_common.protocol.messages import Progress
from hmr_server import algorithm
from hmr_server.ledger import Ledger, State


def is_recorded(seen: Progress, state: State, ledger: Ledger) -> bool:
    if (gap := ledger.gap(seen.run)) and seen.task <= gap[0] and seen.spent <= gap[1]:
        return True
    states = [state] if seen.run == state.run.id else ledger.states()
    reached = any(s.run.id == seen.run and s.run.number >= seen.task and s.run.spent >= seen.spent for s in states)
    return reached and (not seen.exchange or bool(ledger.grants(seen.exchange)))


def absorb(seen: Progress, state: State, ledger: Ledger) -> int | None:
    """Count what the party saw as spent. If the run must start over, returns the budget that it starts with spent."""
    run = state.run
    ledger.add_gap(seen)
    algorithm.count_lost(run, seen.spent if seen.run == run.id else 0)
    if seen.run == run.id and algorithm.is_past_opening(run):
        algorithm.skip_lost_tasks(run, seen.task)
        state.told_finished = []
        return None
    # Even a run that has yet to begin gets a new id, since the parties may have been through it and moved on.
    # The party's run may have come after the current one, or before it, as when the party was restored too.
    return max(seen.spent, run.spent)
