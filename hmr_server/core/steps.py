"""Opening a task, taking its reports, and going on to the next."""

from hmr_common.errors import Refused
from hmr_common.protocol.messages import Report
from hmr_common.protocol.tasks import TASKS, Absence, Audience, Phase, TaskKind
from hmr_server.core import ending, exchange, opening, rounds, start
from hmr_server.core.run import OpenTask, Run


def assign(run: Run, kind: TaskKind) -> None:
    audience = {
        Audience.ALL: run.parties,
        Audience.SENDER: [run.exchange.sender],
        Audience.LEARNERS: run.exchange.learners,
        Audience.PROPOSERS: run.exchange.proposers,
    }[TASKS[kind].audience]
    latest = tuple(run.versions[party] for party in run.parties if party in run.versions)
    run.task = OpenTask(
        kind=kind,
        number=run.task.number + 1,
        awaited=[party for party in audience if party in run.present or TASKS[kind].absence is Absence.WAITS],
        versions=run.task.versions if kind is TaskKind.COLLECT else latest,  # it collects what `finish` made
    )


def accept(run: Run, party: str, report: Report) -> bool:
    """Take a party's report. A late one still brings its model up to date. Returns whether anything changed."""
    version, known = report.version, run.versions.get(party)
    is_newer = bool(version and version.party == party and (not known or version.number > known.number))
    if version and is_newer:
        run.versions[party] = version
        exchange.new_epoch(run)
    if report.task != run.task.number or party not in run.task.awaited:
        return is_newer
    if run.task.kind is TaskKind.TRAIN and party not in run.versions:
        raise Refused("a report on training must name a model")
    run.task.awaited.remove(party)
    run.task.reports[party] = report
    return True


def advance(run: Run, review_is_over: bool = False) -> None:
    """Close the open task, which nobody is awaited for any more, and assign the next."""
    step = rounds.close(run) or _following(run, review_is_over)
    while isinstance(step, Phase):
        run.phase = step
        run.task = OpenTask(number=run.task.number, versions=run.task.versions)
        step = _following(run, review_is_over)
    if step:
        assign(run, step)


def _following(run: Run, review_is_over: bool) -> TaskKind | Phase | None:
    match run.phase:
        case Phase.JOIN:
            return Phase.START
        case Phase.START:
            return start.following(run)
        case Phase.OPENING:
            return opening.following(run)
        case Phase.EXCHANGE:
            return exchange.following(run, review_is_over)
        case Phase.ENDING:
            return ending.following(run)
        case Phase.DONE:
            return None
