"""The start: the parties agree on a schema, and each publishes its first model.

In an update, senders name the examples that they withdraw in `agree`. Receivers erase them in `train`.
"""

from hmr_common.protocol.tasks import Phase, TaskKind
from hmr_server.core.run import Run

_MOST_DISAGREEMENTS = 3


def following(run: Run) -> TaskKind | Phase:
    if run.task.kind is None:
        return TaskKind.AGREE
    if run.task.kind is TaskKind.AGREE:
        return _after_agreeing(run)
    if run.task.kind is TaskKind.TRAIN:
        run.lineage.retrained = [party for party in run.parties if run.task.reports[party].retrained]
        if run.settings.private and run.settings.joint:  # until then, such a run has no model to measure
            return TaskKind.JOINT
    return Phase.OPENING


def _after_agreeing(run: Run) -> TaskKind:
    reports = [run.task.reports[party] for party in run.parties]
    withdrawn = [exchange for report in reports for exchange in report.withdrawn]
    run.lineage.withdrawn = list(dict.fromkeys([*run.lineage.withdrawn, *withdrawn]))
    if len({report.schema_digest for report in reports}) == 1:
        return TaskKind.TRAIN
    run.start.disagreements += 1
    if run.start.disagreements >= _MOST_DISAGREEMENTS:
        run.start.disagreements = 0
        run.failure = "the parties work out different schemas; do all run the same HMR?"
    return TaskKind.AGREE
