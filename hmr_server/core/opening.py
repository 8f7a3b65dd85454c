"""The opening: the first models are measured, and then come the tasks that the strategy's outline names."""

from hmr_common.protocol.tasks import Phase, TaskKind
from hmr_server.core.run import Run


def following(run: Run) -> TaskKind | Phase:
    opening = run.opening
    if run.task.kind is TaskKind.MEASURE:
        opening.introduced = True
    if not opening.is_planned:
        opening.agenda, opening.is_planned = _agenda(run), True
    return opening.agenda.pop(0) if opening.agenda else Phase.EXCHANGE


def is_over(run: Run) -> bool:
    """Whether no task is left of it that makes something. A last measurement does not."""
    if run.phase is Phase.OPENING:
        return run.opening.introduced and {run.task.kind, *run.opening.agenda} == {TaskKind.MEASURE}
    return run.opening.introduced


def _agenda(run: Run) -> list[TaskKind]:
    first = [] if run.opening.introduced else [TaskKind.MEASURE]
    joint = [TaskKind.JOINT, TaskKind.MEASURE] if run.settings.joint and not run.settings.private else []
    return [*first, *run.settings.outline.opening, *joint]
