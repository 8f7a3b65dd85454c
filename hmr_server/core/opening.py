"""The opening: the first models are measured, and then come the tasks that the strategy's outline names."""

from hmr_common.protocol.tasks import TASKS, Phase, TaskKind
from hmr_server.core.run import Run


def following(run: Run) -> TaskKind | Phase:
    opening = run.opening
    if run.task.kind is TaskKind.MEASURE:
        opening.introduced = True
    if run.task.kind is None or is_outdated(run):
        opening.revision = _common_revision(run)
        opening.agenda = _agenda(run)
    return opening.agenda.pop(0) if opening.agenda else Phase.EXCHANGE


def is_outdated(run: Run) -> bool:
    """Whether the run began under an earlier form of its strategy, and its parties have upgraded since."""
    return run.opening.revision < run.settings.outline.revision <= _common_revision(run)


def is_over(run: Run) -> bool:
    """Whether no task is left of it that makes something. A last measurement does not."""
    if run.phase is Phase.OPENING:
        return run.opening.introduced and {run.task.kind, *run.opening.agenda} == {TaskKind.MEASURE}
    return run.opening.introduced


def _common_revision(run: Run) -> int:
    return min((run.attendance.revisions.get(party, 0) for party in run.present), default=0)


def _agenda(run: Run) -> list[TaskKind]:
    """Parties that all have an earlier release get only the tasks that it knows."""
    wanted = [kind for kind in run.settings.outline.opening if kind is not TaskKind.SUMMARISE or run.settings.summaries]
    wanted += [TaskKind.JOINT, TaskKind.MEASURE] if run.settings.joint and not run.settings.private else []
    known = [kind for kind in wanted if TASKS[kind].revision <= run.opening.revision]
    return known if run.opening.introduced else [TaskKind.MEASURE, *known]
