"""Whether a party has seen the scheduler get further than its ledger records."""

from pathlib import Path

from hmr_common.protocol.messages import Progress
from hmr_server.core.run import Run
from hmr_server.ledger import Ledger


def is_recorded(seen: Progress, current: Run, ledger: Ledger) -> bool:
    if (gap := ledger.gap(seen.run)) and seen.task <= gap[0] and seen.spent <= gap[1]:
        return True
    runs = [current] if seen.run == current.id else [state.run for state in ledger.states() if state.run.id == seen.run]
    reached = any(run.task.number >= seen.task and run.account.spent >= seen.spent for run in runs)
    return reached and (not seen.exchange or bool(ledger.grants(seen.exchange)))


def in_words(party: str, seen: Progress, folder: Path) -> str:
    return (
        f"the scheduler's ledger has gone backwards: party {party!r} saw run {seen.run} reach task {seen.task} "
        f"with {seen.spent} of the budget spent. The ledger was restored or deleted, so nothing is granted. "
        f"Put the latest ledger back, or on the scheduler's host run `hmr recover {folder}` to count "
        "the lost sends as spent, and start again"
    )
