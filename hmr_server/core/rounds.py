"""Adding up the parties' sums, and giving a task again for as many rounds as it needs."""

from itertools import zip_longest

from hmr_common.protocol.messages import Totals
from hmr_common.protocol.tasks import TASKS, Absence, Adds, TaskKind
from hmr_server.core.run import Rounds, Run

MOST_RESTARTS = 3  # a party that comes and goes must not keep the others at one task for ever


def close(run: Run) -> TaskKind | None:
    """Returns the task's kind if it has another round."""
    kind, rounds = run.task.kind, run.rounds
    if kind is None or TASKS[kind].adds is not Adds.SUMS:
        run.rounds = Rounds()
        return None
    total = _total(run)
    has_other_parties = bool(rounds.totals) and rounds.totals[-1].contributors != total.contributors
    if not has_other_parties or TASKS[kind].absence is not Absence.BEGINS_AGAIN:
        rounds.totals.append(total)
    elif rounds.restarts < MOST_RESTARTS:
        # This round was worked out from the earlier totals, so it cannot be the first of the new ones either.
        run.rounds = Rounds(restarts=rounds.restarts + 1)
    else:
        rounds.cut_short = True
        return None
    return kind if TASKS[kind].again([each.sums for each in run.rounds.totals]) else None


def _total(run: Run) -> Totals:
    """In the roster's order, so that the last digits do not depend on who answered first."""
    reports = run.task.reports
    contributors = tuple(party for party in run.parties if party in reports and reports[party].sums)
    columns = zip_longest(*(reports[party].sums for party in contributors), fillvalue=0.0)
    return Totals(sums=tuple(map(sum, columns)), contributors=contributors)
