"""Who is there, who may take part, and how long the run waits for the rest."""

from collections.abc import Sequence

from hmr_common.protocol.tasks import TASKS, Absence, Phase
from hmr_server.core import exchange
from hmr_server.core.run import Run


def heard_from(run: Run, party: str) -> None:
    """The party has called. If it was absent, it is back."""
    attendance = run.attendance
    if party in attendance.expected:
        attendance.expected.remove(party)
    if party in attendance.absent and not run.is_done:
        attendance.absent.remove(party)
        attendance.returned.append(party)
        exchange.new_epoch(run)


def admit(run: Run, party: str, rows: int) -> None:
    """The party's call has passed every check."""
    run.rows[party] = rows
    if run.phase is Phase.JOIN and party in run.task.awaited:
        run.task.awaited.remove(party)


def awaits_everyone(run: Run) -> bool:
    """Whether giving up on the awaited parties would leave none."""
    return set(run.present) <= set(run.task.awaited)


def allowed_seconds(run: Run) -> float:
    """For the open task. Whatever waits for an operator gets the longer deadline."""
    settings = run.settings
    if not run.opening.introduced:
        return settings.start_deadline
    if awaits_everyone(run) or set(run.attendance.expected) & set(run.task.awaited):
        return max(settings.start_deadline, settings.deadline)
    return settings.deadline


def give_up_waiting(run: Run) -> None:
    """The deadline has passed. Until all have each other's models, nobody can be done without."""
    task = run.task
    absence = TASKS[task.kind].absence if task.kind else Absence.FAILS
    is_needed = absence is Absence.FAILS or (absence is Absence.WAITS and not task.reports)
    if is_needed or not run.opening.introduced or awaits_everyone(run):
        run.failure = f"gave up waiting for {', '.join(task.awaited)} to {run.stage}; the same command resumes"
        return
    count_absent(run, task.awaited)
    run.attendance.expected = [party for party in run.attendance.expected if party not in task.awaited]
    task.awaited = []


def count_absent(run: Run, parties: Sequence[str]) -> None:
    run.attendance.absent += [party for party in parties if party in run.present]
