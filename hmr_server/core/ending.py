"""The ending: every party writes the same final model, and then gathers what the others share about the run."""

from hmr_common.protocol.tasks import Phase, TaskKind
from hmr_server.core.run import Run

MOST_REFINISHES = 2  # times that `finish` is given again because a party published during it


def following(run: Run) -> TaskKind | Phase:
    if run.task.kind is None:
        return TaskKind.FINISH
    if run.task.kind is TaskKind.COLLECT:
        return Phase.DONE
    is_behind = any(run.versions[version.party] != version for version in run.task.versions)
    if is_behind and run.ending.refinishes < MOST_REFINISHES:
        run.ending.refinishes += 1
        return TaskKind.FINISH
    return TaskKind.COLLECT
